"""Indexing: views, masks and arrays of indices."""

import enum

import numpy as np

from vecconn.compiler.library import cursors
from vecconn.compiler.library.arrays import core, creation, elementwise, layout
from vecconn.compiler.library.arrays.core import Array, Shape, axis_of, generate, method
from vecconn.compiler.library.primitives import cast, joined, known, refuse
from vecconn.compiler.library.registry import Item, Value, implements, struct, unchecked
from vecconn.compiler.library.sequences import indices, is_integer, span_of, within

_FEW = 16
_INVALID = "only integers, slices, `...`, None and integer or boolean arrays are valid indices"


def _entry(key: Value) -> Value:
    """One part of an index, as an integer, a slice, an array, None or `...`."""
    if isinstance(key, (bool, np.bool_)):
        return np.asarray(key)
    if is_integer(key):
        return int(key) if isinstance(key, enum.Enum) else cast(key, int)  # type: ignore[call-overload]
    if key is None or key is ... or isinstance(key, slice):
        return key
    if creation.is_nested(key):
        return _index_array(creation.as_array(key) if len(key) else core.empty((0,), np.int64))
    if isinstance(key, np.ndarray):
        return _index_array(key)
    raise IndexError(_INVALID)


def _index_array(array: Value) -> Value:
    if core.kind_of(array.element) == "f":
        raise IndexError(_INVALID)
    return array


def _is_mask(entry: Value) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == np.bool_


def _axes_taken(entry: Value) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _entries(key: Value, ndim: int) -> tuple[Value, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    if not known(len(parts)):
        for part in parts:
            if part is None or part is ...:
                refuse("the length of this index must be known.", "Write its parts out.")
        for count in indices(ndim + 1):
            if len(parts) == count:
                return _entries(_first(parts, count), ndim)
        raise IndexError("too many indices for array")
    entries: tuple[Item, ...] = ()
    for part in parts:
        entries = joined(entries, (_entry(part),))
    return entries


def _first(items: Value, count: int) -> tuple[Item, ...]:
    found: tuple[Item, ...] = ()
    for position in indices(count):
        found = joined(found, (items.item_at(position),))
    return found


def _is_fancy(entries: tuple[Value, ...]) -> bool:
    for entry in entries:  # noqa: SIM110
        if isinstance(entry, np.ndarray):
            return True
    return False


def _is_point(entries: tuple[Value, ...], ndim: int) -> bool:
    for entry in entries:
        if not isinstance(entry, int):
            return False
    return len(entries) == ndim


def _point(array: Value, entries: tuple[Value, ...]) -> Shape:
    index: Shape = ()
    for entry in entries:
        index = joined(index, (within(entry, array.shape[len(index)]),))
    return index


@struct()
class Picked:
    """The positions that an array of indices names along one axis."""

    positions: Value
    length: int
    step: int


@struct("view", "shape")
class Selection:
    """The items that arrays of indices select.

    The axes of the indices go into those of `view` at `first`, which makes `shape`.
    """

    view: Value
    picks: tuple[Picked, ...]
    first: int
    shape: Shape

    def steps(self) -> Shape:
        """Of the array that NumPy gathers: the axes of the indices are outermost in memory."""
        view, count = self.view, len(self.shape) - self.view.ndim
        if view.ndim == 0:
            models: tuple[Item, ...] = ()
            for picked in self.picks:
                models = joined(models, (picked.positions,))
            return layout.of_operands(self.shape, models)
        common = self.shape[self.first : self.first + count]
        inner = layout.of_copy(view)
        outer = core.contiguous(joined(common, (view.size,)))[:-1]
        return inner[: self.first] + outer + inner[self.first :]

    @unchecked
    def address(self, index: Shape) -> int:
        stop = self.first + len(self.shape) - self.view.ndim
        address = core.address(
            self.view.offset, index[: self.first] + index[stop:], self.view.steps
        )
        for picked in self.picks:
            position = cast(picked.positions.at(index[self.first : stop]), int)
            address += (position + picked.length if position < 0 else position) * picked.step
        return address


def _check_mask(mask: Value, shape: Shape) -> None:
    """NumPy lets an empty axis of a mask pass."""
    for axis in indices(mask.ndim):
        if mask.shape[axis] not in (0, shape[axis]):
            raise IndexError("boolean index did not match the indexed array")


def _mask_picks(mask: Value, shape: Shape, steps: Shape) -> tuple[Picked, ...]:
    if mask.ndim == 0:
        return (Picked(np.zeros(int(mask.at(())), np.int64), 1, 0),)
    _check_mask(mask, shape)
    picks: tuple[Picked, ...] = ()
    for positions in nonzero(mask):
        picks = joined(picks, (Picked(positions, shape[len(picks)], steps[len(picks)]),))
    return picks


def _select(array: Value, entries: tuple[Value, ...]) -> Value:
    """A view, or a `Selection` if there are arrays among the entries."""
    view, picks, first = _view_and_picks(array, entries)
    return _within_bounds(_selection(view, picks, first)) if _is_fancy(entries) else view


@unchecked
def _view_and_picks(array: Value, entries: tuple[Value, ...]) -> Value:
    spare, has_ellipsis = array.ndim, False
    for entry in entries:
        if entry is ... and has_ellipsis:
            raise IndexError("an index can only have a single ellipsis ('...')")
        spare, has_ellipsis = spare - _axes_taken(entry), has_ellipsis or entry is ...
    if spare < 0:
        raise IndexError("too many indices for array")
    is_fancy, offset, axis = _is_fancy(entries), array.offset, 0
    shape: Shape = ()
    steps: Shape = ()
    picks: tuple[Picked, ...] = ()
    # NumPy puts the axes of the indices first, unless their entries stand side by side.
    first, runs, after_pick = 0, 0, False
    for entry in entries if has_ellipsis else joined(entries, (...,)):
        is_pick = is_fancy and isinstance(entry, (int, np.ndarray))
        if is_pick and not after_pick:
            first, runs = 0 if runs else len(shape), runs + 1
        after_pick = is_pick
        if entry is None:
            shape, steps = joined(shape, (1,)), joined(steps, (0,))
        elif entry is ...:
            shape = joined(shape, array.shape[axis : axis + spare])
            steps, axis = joined(steps, array.steps[axis : axis + spare]), axis + spare
        elif isinstance(entry, slice):
            start, step, count = span_of(entry, array.shape[axis])
            shape, steps = joined(shape, (count,)), joined(steps, (step * array.steps[axis],))
            offset += start * array.steps[axis]
        elif isinstance(entry, int):
            offset += within(entry, array.shape[axis]) * array.steps[axis]
        elif _is_mask(entry):
            picks = joined(picks, _mask_picks(entry, array.shape[axis:], array.steps[axis:]))
        else:
            picks = joined(picks, (Picked(entry, array.shape[axis], array.steps[axis]),))
        axis += _axes_taken(entry)
    return Array(array.memory, offset, shape, steps), picks, first


def _selection(view: Value, picks: tuple[Picked, ...], first: int) -> Selection:
    common: Shape = ()
    try:
        for picked in picks:
            common = elementwise.common_shape(common, picked.positions.shape)
    except ValueError:
        raise IndexError("the arrays of indices could not be broadcast together") from None
    spread: tuple[Picked, ...] = ()
    for picked in picks:
        positions = picked.positions.broadcast(common)
        spread = joined(spread, (Picked(positions, picked.length, picked.step),))
    return Selection(view, spread, first, view.shape[:first] + common + view.shape[first:])


def _within_bounds(selection: Selection) -> Selection:
    for picked in selection.picks:
        _check_bounds(picked.positions, picked.length)
    return selection


def _check_bounds(positions: Value, length: int) -> None:
    core.each(positions.shape, lambda index: within(cast(positions.at(index), int), length))


@method("selected")
def selected(self: Value, key: Value) -> Value:
    """A `Selection`, whatever the key."""
    found = _select(self, _entries(key, self.ndim))
    return found if isinstance(found, Selection) else Selection(found, (), 0, found.shape)


def _gather(selection: Value) -> Value:
    memory = selection.view.memory
    made = generate(
        selection.shape,
        selection.view.element,
        lambda at: memory[selection.address(at)],
        selection.steps(),
    )
    return core.unwrapped(made)


@method("__getitem__")
def get_item(self: Value, key: Value) -> Value:
    return _get(self, *_entries(key, self.ndim))


def _get(array: Value, *entries: Value) -> Value:
    if _is_point(entries, array.ndim):
        return array.at(_point(array, entries))
    found = _select(array, entries)
    return _gather(found) if isinstance(found, Selection) else found


@method("__setitem__")
def set_item(self: Value, key: Value, value: Item) -> None:
    _set(self, value, *_entries(key, self.ndim))


def _only_number(value: Value, cls: type) -> Value:
    if cls is object:
        return elementwise.computed(value)
    if not isinstance(value, np.ndarray) and not creation.is_nested(value):
        return core.packed(creation.scalar_for(value, cls), cls)
    if isinstance(value, np.ndarray) and value.shape == ():
        return cast(value.at(()), cls)  # type: ignore[attr-defined]
    if core.kind_of(cls) == "b":
        return cast(bool(elementwise.computed(value)), cls)
    if creation.is_nested(value) and core.kind_of(cls) != "f":
        raise TypeError("an item of an array takes a number, not a sequence")
    raise ValueError("setting an array element with a sequence")


def _set(array: Value, value: Item, *entries: Value) -> None:
    if _is_point(entries, array.ndim):
        index = _point(array, entries)
        array.put(index, _only_number(value, array.element))
    elif not _is_fancy(entries):
        elementwise.assign(_select(array, entries), value)
    else:
        _scatter(array, entries, value)


def _copied(value: Value, cls: type) -> Value:
    """It may overlap where it goes."""
    return creation.array(elementwise.computed(value), cls)


def _put_where(array: Value, mask: Value, number: Value) -> None:
    # Most masks are empty, and that is much quicker to see than to store through one.
    if mask.size <= _FEW or mask.any():
        core.each(mask.shape, lambda at: array.put(at, number if mask.at(at) else array.at(at)))


def _scatter(array: Value, entries: tuple[Value, ...], value: Value) -> None:
    """The checks come in NumPy's order: masks and integers, the value, its shape, then bounds."""
    mask = entries[0]
    is_whole_mask = len(entries) == 1 and _is_mask(mask) and mask.ndim == array.ndim
    if is_whole_mask and np.ndim(value) == 0 and not mask.overlaps(array):
        _check_mask(mask, array.shape)
        number = _copied(value, array.element).at(())
        are_flat = array.is_flat() and mask.is_flat() and known(mask.shape == array.shape)
        if are_flat and mask.shape == array.shape:
            _put_where(array.flattened(), mask.flattened(), number)
        else:
            _put_where(array, mask, number)
        return
    view, picks, first = _view_and_picks(array, _unshared(entries, array))
    given = _copied(value, array.element)
    if is_whole_mask and given.ndim > 1:
        raise TypeError("assignment through a mask needs a value with one axis or none")
    selection = _selection(view, picks, first)
    source = elementwise.fitted(given, selection.shape)
    _within_bounds(selection)

    def put(index: Shape) -> None:
        array.memory[selection.address(index)] = source.at(index)

    core.each(selection.shape, put)


def _unshared(entries: tuple[Value, ...], array: Value) -> tuple[Value, ...]:
    """Indices must not change while they are in use."""
    found: tuple[Item, ...] = ()
    for entry in entries:
        may_change = isinstance(entry, np.ndarray) and entry.dtype == array.dtype
        found = joined(found, (entry.copy() if may_change else entry,))
    return found


@method("fill")
def fill(self: Value, value: Value) -> None:
    elementwise.assign(self, _only_number(value, self.element))


@unchecked
def unravel(position: int, shape: Shape) -> Shape:
    index: Shape = ()
    for length in shape[:0:-1]:
        index, position = joined((position % length,), index), position // length
    return joined((position,), index) if shape else ()


@struct("array")
class Flat:
    """`array.flat`."""

    array: Value

    def __len__(self) -> int:
        return self.array.size

    def copy(self) -> Value:
        return self.array.flatten()

    def __array__(self) -> Value:
        return self.array.ravel()

    def item_at(self, position: int) -> Value:
        if self.array.is_flat():
            return self.array.flattened().at((position,))
        return self.array.at(unravel(position, self.array.shape))

    def cursor(self) -> Value:
        return cursors.forwards(self)

    def __getitem__(self, key: Value) -> Value:
        if is_integer(key):
            return self.item_at(within(int(key), len(self)))
        return self.array.flatten()[key]

    def __setitem__(self, key: Value, value: Value) -> None:
        if is_integer(key):
            index = unravel(within(int(key), len(self)), self.array.shape)
            try:
                self.array.put(index, _only_number(value, self.array.element))
            except (OverflowError, TypeError):
                raise ValueError("Error setting single item of array.") from None
            return
        if isinstance(value, np.ndarray) or creation.is_nested(value):
            refuse("`flat` compiles for storing one number only.", "Index `array.reshape(-1)`.")
        items = self.array.flatten()
        items[key] = value
        self.array[...] = items.reshape(self.array.shape)


Array.flat = property(lambda self: Flat(self))  # type: ignore[attr-defined]


def count_true(array: Value) -> int:
    if array.ndim > 1 and array.is_flat():
        return count_true(array.flattened())
    return core.reduce_over(array.shape, _counting(array), 0)


@unchecked
def _counting(array: Value) -> Value:
    return lambda count, index: count + bool(array.at(index))


@implements(np.argwhere)
def argwhere(a: Value) -> Value:
    return _coordinates(np.asarray(a)).T


@unchecked
def _coordinates(array: Value) -> Value:
    """A row for each axis, and a column for each item that is not zero."""
    found = core.empty((array.ndim, count_true(array)), np.int64)

    def note(count: int, index: Shape) -> int:
        if not array.at(index):
            return count
        for axis in indices(len(index)):
            found.put((axis, count), index[axis])
        return count + 1

    core.reduce_over(array.shape, note, 0)
    return found


@method("nonzero", np.nonzero)
def nonzero(a: Value) -> Value:
    found = _coordinates(np.asarray(a))
    if len(found) == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    return tuple(found)


@implements(np.flatnonzero)
def flat_nonzero(a: Value) -> Value:
    return _coordinates(np.ravel(a)).part(0)


@method("take", np.take)
def take(a: Value, indices: Value, axis: Value = None) -> Value:
    given = np.ravel(a) if axis is None else np.asarray(a)
    before = (slice(None),) * (0 if axis is None else axis_of(axis, given.ndim))
    taken = given[(*before, np.asarray(indices).astype(np.int64))]  # type: ignore[arg-type]
    return creation.in_c_order(taken)


@implements(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: Value = -1) -> Value:
    along = axis_of(axis, arr.ndim)
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key: tuple[Item, ...] = ()
    for length in arr.shape:
        line = np.arange(length).reshape(core.replaced((1,) * arr.ndim, len(key), -1))
        key = joined(key, (indices if len(key) == along else line,))
    return arr[key]


@implements(np.ix_)
def open_mesh(*vectors: Item) -> Value:
    found: tuple[Item, ...] = ()
    for vector in vectors:
        line = _entry(vector)
        line = flat_nonzero(line) if _is_mask(line) else line
        found = joined(found, (line.reshape(core.replaced((1,) * len(vectors), len(found), -1)),))
    return found


@implements(np.unravel_index)
def unravel_index(indices: Value, shape: Value) -> Value:
    sizes, positions = core.as_shape(shape), np.asarray(indices)
    if core.kind_of(positions.dtype) == "f":  # type: ignore[arg-type]
        raise TypeError("only int indices permitted")
    if np.any((positions < 0) | (positions >= core.size_of(sizes))):
        raise ValueError("an index is out of bounds for the shape")
    rest = core.unwrapped(positions.astype(np.int64))
    found: tuple[Item, ...] = ()
    for length in sizes[::-1]:
        found, rest = joined((rest % length,), found), rest // length
    return found


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Value, dims: Value) -> Value:
    sizes = core.as_shape(dims)
    if len(multi_index) != len(sizes):
        raise ValueError("parameter multi_index must have one entry for each axis")
    flat = np.int64(0)
    for axis in indices(len(sizes)):
        part = np.asarray(multi_index[axis])
        if core.kind_of(part.dtype) == "f":  # type: ignore[arg-type]
            raise TypeError("only int indices permitted")
        if np.any((part < 0) | (part >= sizes[axis])):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * sizes[axis] + part.astype(np.int64)  # type: ignore[assignment]
    return flat


@implements(np.ndindex)
def index_iterator(*shape: Item) -> Value:
    sizes = core.as_shape(shape[0] if len(shape) == 1 else shape)
    return (unravel(position, sizes) for position in range(core.size_of(sizes)))


@implements(np.ndenumerate)
def enumerate_items(arr: Value) -> Value:
    array = np.asarray(arr)
    return ((index, array.at(index)) for index in index_iterator(array.shape))  # type: ignore[attr-defined]


@method("__contains__")
def contains(self: Value, item: Item) -> bool:
    return bool(np.any(self == item))


@implements(np.fill_diagonal)
def fill_diagonal(a: Value, val: Value) -> None:
    if a.ndim != 2 or np.ndim(val):
        refuse("this compiles for a matrix and a number only.", "Use a loop.")
    for position in range(min(a.shape)):
        a[position, position] = val
