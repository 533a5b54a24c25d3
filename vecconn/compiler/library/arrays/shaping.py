"""Rearranging arrays: views where NumPy gives views, and copies where it copies."""

import numpy as np

from vecconn.compiler.library.arrays import core, creation, layout
from vecconn.compiler.library.arrays.core import (
    Array,
    Shape,
    as_integers,
    axes_of,
    axis_of,
    generate,
    inserted,
    method,
    removed,
    replaced,
    require_known,
)
from vecconn.compiler.library.arrays.creation import as_array
from vecconn.compiler.library.arrays.elementwise import fitted
from vecconn.compiler.library.arrays.indexing import unravel
from vecconn.compiler.library.primitives import fold, joined, known, read_only, refuse
from vecconn.compiler.library.registry import Item, Value, implements, unchecked
from vecconn.compiler.library.sequences import as_index, as_tuple, indices, positions


def _completed(shape: Shape, size: int) -> Shape:
    """A shape with its -1 worked out."""
    given, unknown = 1, 0
    for length in shape:
        given, unknown = (given, unknown + 1) if length < 0 else (given * length, unknown)
    if unknown > 1 or (given == 0 or size % given if unknown else given != size):
        raise ValueError("cannot reshape the array into that shape")
    found: Shape = ()
    for length in shape:
        found = joined(found, (size // given if length < 0 else length,))
    return found


@unchecked
def _can_view(array: Value, shape: Shape) -> bool:
    """Wherever the items stop following one stride, the new shape must start an axis."""
    boundaries, inner, follows = core.contiguous(shape), 1, 0
    for axis in indices(array.ndim)[::-1]:
        if array.shape[axis] != 1:
            if inner > 1 and array.steps[axis] != follows and inner not in boundaries:
                return False
            inner, follows = inner * array.shape[axis], array.steps[axis] * array.shape[axis]
    return True


@method("reshape")
def reshape_method(self: Value, *shape: Item, order: Value = "C") -> Value:
    return reshape(self, shape[0] if len(shape) == 1 else shape, order)


@implements(np.reshape)
def reshape(a: Value, shape: Value, order: Value = "C") -> Value:
    array = as_array(a)
    if creation.is_fortran(order):
        return reshape(array.T, as_integers(shape)[::-1]).T
    sizes = _completed(as_integers(shape), array.size)
    if array.is_contiguous() or array.size == 0:
        return Array(array.memory, array.offset, sizes, core.contiguous(sizes))
    if not _can_view(array, sizes):
        return Array(array.copy().memory, 0, sizes, core.contiguous(sizes))
    steps: Shape = ()
    for step in core.contiguous(sizes):
        steps = joined(steps, (core.address(0, unravel(step, array.shape), array.steps),))
    return Array(array.memory, array.offset, sizes, steps)


@method("flatten")
def flatten(self: Value, order: Value = "C") -> Value:
    return (self.T if creation.is_fortran(order) else self).copy().flattened()


@method("ravel", np.ravel)
def ravel(a: Value, order: Value = "C") -> Value:
    array = as_array(a).T if creation.is_fortran(order) else as_array(a)
    return array.flattened() if array.is_contiguous() else array.flatten()


def permuted(array: Value, axes: Shape) -> Value:
    shape: Shape = ()
    steps: Shape = ()
    for axis in axes:
        shape, steps = joined(shape, (array.shape[axis],)), joined(steps, (array.steps[axis],))
    return Array(array.memory, array.offset, shape, steps)


@implements(np.transpose)
def transpose(a: Value, axes: Value = None) -> Value:
    array = as_array(a)
    order = indices(array.ndim)[::-1] if axes is None else axes_of(axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    return permuted(array, order)


@method("transpose")
def transpose_method(self: Value, *axes: Item) -> Value:
    return transpose(self, axes[0] if len(axes) == 1 else axes or None)


Array.T = property(transpose)  # type: ignore[attr-defined]


@method("swapaxes", np.swapaxes)
def swap_axes(a: Value, axis1: Value, axis2: Value) -> Value:
    array = as_array(a)
    first, second = axis_of(axis1, array.ndim), axis_of(axis2, array.ndim)
    return permuted(array, replaced(replaced(indices(array.ndim), first, second), second, first))


@implements(np.moveaxis)
def move_axis(a: Value, source: int, destination: int) -> Value:
    if not isinstance(source, (int, np.integer)):
        refuse("this compiles for one axis only.", "Use `np.transpose`.")
    moved, place = axis_of(source, a.ndim), axis_of(destination, a.ndim)
    return permuted(a, inserted(removed(indices(a.ndim), moved), place, moved))


@implements(np.expand_dims)
def expand_dims(a: Value, axis: Value) -> Value:
    array = as_array(a)
    ndim = array.ndim + len(as_integers(axis))
    key: tuple[Item, ...] = ()
    for position in indices(ndim):
        key = joined(key, (None if position in axes_of(axis, ndim) else slice(None),))
    return array[key]


@method("squeeze", np.squeeze)
def squeeze(a: Value, axis: Value = None) -> Value:
    array = as_array(a)
    kept: Shape = ()
    for position in indices(array.ndim):
        is_single = array.shape[position] == 1
        if axis is None:
            require_known(is_single, "which axes have one item")
        if not (is_single if axis is None else position in axes_of(axis, array.ndim)):
            kept = joined(kept, (position,))
        elif not is_single:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return permuted(array, kept)


def _with_axes(value: Value, ndim: int) -> Value:
    array = as_array(value)
    return array[(None,) * (ndim - array.ndim)] if array.ndim < ndim else array


@implements(np.atleast_1d)
def at_least_1d(a: Value) -> Value:
    return _with_axes(a, 1)


@implements(np.atleast_2d)
def at_least_2d(a: Value) -> Value:
    return _with_axes(a, 2)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: Value) -> Value:
    given, sizes = as_array(array), core.as_shape(shape)
    if given.ndim > len(sizes):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    view = fitted(given, sizes)
    return Array(read_only(view.memory), view.offset, view.shape, view.steps)


@implements(np.flip)
def flip(m: Value, axis: Value = None) -> Value:
    array = as_array(m)
    key: tuple[Item, ...] = ()
    for position in indices(array.ndim):
        key = joined(key, (slice(None, None, -1 if position in axes_of(axis, array.ndim) else 1),))
    return array[key]


@implements(np.flipud)
def flip_rows(m: Value) -> Value:
    if np.ndim(m) < 1:
        raise ValueError("Input must be >= 1-d.")
    return flip(m, 0)


@implements(np.fliplr)
def flip_columns(m: Value) -> Value:
    if np.ndim(m) < 2:
        raise ValueError("Input must be >= 2-d.")
    return flip(m, 1)


@implements(np.rot90)
def rotate(m: Value, k: Value = 1, axes: Value = (0, 1)) -> Value:
    array, (first, second) = as_array(m), as_integers(axes)
    if not (-array.ndim <= min(first, second) and max(first, second) < array.ndim):
        raise ValueError("The axes are out of range for the array")
    axes_of((first, second), array.ndim)
    turns = k % 4
    if turns == 0:
        return array[...]
    if turns == 2:
        return flip(array, (first, second))
    return swap_axes(flip(array, second) if turns == 1 else flip(array, first), first, second)


def _along(axis: int, start: Value, stop: Value) -> tuple[Value, ...]:
    return joined((slice(None),) * axis, (slice(start, stop),))


def _rolled(array: Value, shift: int, axis: int) -> Value:
    made = core.empty(array.shape, array.element, layout.of_copy(array))
    length = array.shape[axis]
    moved = shift % max(length, 1)
    made[_along(axis, moved, None)] = array[_along(axis, None, length - moved)]
    made[_along(axis, None, moved)] = array[_along(axis, length - moved, None)]
    return made


def _rolled_along(array: Value, shift: int, axis: int) -> Value:
    """The axis may vary, as in a loop over a cell's neighbours."""
    for each in indices(array.ndim):
        if axis == each or axis == each - array.ndim:
            return _rolled(array, shift, each)
    raise np.exceptions.AxisError(axis, array.ndim)


@implements(np.roll)
def roll(a: Value, shift: Value, axis: Value = None) -> Value:
    array, shifts = as_array(a), as_integers(shift)
    if axis is None:
        return _rolled(ravel(array), sum(shifts), 0).reshape(array.shape)
    axes = as_integers(axis)
    if len(shifts) != len(axes) and min(len(shifts), len(axes)) != 1:
        raise ValueError("'shift' and 'axis' should have the same length")
    for turn in indices(max(len(shifts), len(axes))):
        array = _rolled_along(array, shifts[turn % len(shifts)], axes[turn % len(axes)])
    return array


def _pairs(value: Value, ndim: int) -> tuple[tuple[Value, Value], ...]:
    """What goes before and after each axis, from any of the forms that `np.pad` takes."""
    if not creation.is_nested(value) and not isinstance(value, np.ndarray):
        return ((value, value),) * ndim
    require_known(len(value), "the number of widths")
    parts = as_tuple(value)
    if np.ndim(parts[0]) == 0:
        if len(parts) > 2:
            raise ValueError("the widths could not be broadcast to a pair for each axis")
        return ((parts[0], parts[-1]),) * ndim
    if len(parts) not in (1, ndim):
        raise ValueError("the widths could not be broadcast to a pair for each axis")
    found: tuple[Item, ...] = ()
    for axis in indices(ndim):
        found = joined(found, _pairs(parts[axis % len(parts)], 1))
    return found


def _mirrored(position: int, length: int, mode: str) -> int:
    """Where an item beyond the edge comes from."""
    if mode == "edge" or length == 1:
        return min(max(position, 0), length - 1)
    if mode == "wrap":
        return position % length
    period = 2 * length - (2 if mode == "reflect" else 0)
    folded = position % period
    return folded if folded < length else period - folded - (mode == "symmetric")


@implements(np.pad)
def pad(
    array: Value, pad_width: Value, mode: str = "constant", *, constant_values: Value = 0
) -> Value:
    given = as_array(array)
    require_known(mode, "`mode`")
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse(f"the mode {mode!r} does not compile.", "Fill the border yourself.")
    widths = _pairs(pad_width, given.ndim)
    shape: Shape = ()
    inside: tuple[Item, ...] = ()
    for before, after in widths:
        length = given.shape[len(shape)]
        if as_index(before) < 0 or as_index(after) < 0:
            raise ValueError("index can't contain negative values")
        if length == 0 and mode != "constant" and before + after > 0:
            raise ValueError("can't extend an empty axis in this mode")
        inside = joined(inside, (slice(int(before), int(before) + length),))
        shape = joined(shape, (int(before) + length + int(after),))

    def origin(index: Shape) -> Value:
        found: Shape = ()
        for cut in inside:
            axis = len(found)
            found = joined(found, (_mirrored(index[axis] - cut.start, given.shape[axis], mode),))
        return given.at(found)

    steps = layout.fortran_if(given, shape)
    if mode != "constant":
        return generate(shape, given.element, origin, steps)
    made, values = core.empty(shape, given.element, steps), _pairs(constant_values, given.ndim)
    made[inside] = given
    for axis in indices(given.ndim):
        made[_along(axis, None, inside[axis].start)] = np.asarray(values[axis][0])[()]
        made[_along(axis, inside[axis].stop, None)] = np.asarray(values[axis][1])[()]
    return made


def _each_as(parts: Value, convert: Item) -> Value:
    """A tuple where the number of parts is known, and else a list."""
    if not isinstance(parts, (list, tuple, np.ndarray)) and not creation.is_nested(parts):
        raise TypeError("arrays to join must be passed as a sequence")
    if not known(len(parts)):
        return [convert(part) for part in parts]
    found: tuple[Item, ...] = ()
    for part in as_tuple(parts):
        found = joined(found, (convert(part),))
    return found


def _joined_shape(shape: Shape, part: Value, axis: Value) -> Shape:
    along = axis_of(axis, len(shape))
    if part.ndim != len(shape) or removed(part.shape, along) != removed(shape, along):
        raise ValueError(
            "the arrays must have the same shape, except along the axis that they join"
        )
    return replaced(shape, along, shape[along] + part.shape[along])


def _filled(parts: Value, shape: Shape, cls: type, axis: Value) -> Value:
    made = core.empty(shape, cls, layout.of_parts(shape, parts))
    along, start = axis_of(axis, len(shape)), 0
    for position in positions(parts):
        start = _place(made, parts.item_at(position), along, start)
    return made


def _place(made: Value, part: Value, axis: int, start: int) -> int:
    if part.ndim != made.ndim:
        raise ValueError("the arrays must have the same number of axes")
    target = Array(made.memory, start * made.steps[axis], part.shape, made.steps)
    core.each(part.shape, lambda index: target.put(index, part.at(index)))
    return start + part.shape[axis]


def _emptied(shape: Shape, axis: Value) -> Shape:
    if not shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return replaced(shape, axis_of(axis, len(shape)), 0)


@implements(np.concatenate)
def concatenate(arrays: Value, axis: Value = 0, out: Value = None, *, dtype: Value = None) -> Value:
    if out is not None:
        whole = concatenate(arrays, axis, dtype=out.dtype)
        if whole.ndim != out.ndim or whole.shape != out.shape:
            raise ValueError("Output array is the wrong shape")
        out[...] = whole
        return out
    parts, along = _each_as(arrays, ravel if axis is None else as_array), axis or 0
    if len(parts) == 0:
        raise ValueError("need at least one array to concatenate")
    shape, cls = _emptied(parts[0].shape, along), parts[0].element
    for position in positions(parts):
        part = parts.item_at(position)
        shape, cls = _joined_shape(shape, part, along), creation.promoted(cls, part.element)
    if dtype is not None and not fold(np.can_cast, cls, dtype, "same_kind"):
        raise TypeError("Cannot cast the arrays to that dtype with the rule 'same_kind'")
    return _filled(parts, shape, cls if dtype is None else core.class_of_dtype(dtype), along)


@implements(np.stack)
def stack(arrays: Value, axis: Value = 0, out: Value = None, *, dtype: Value = None) -> Value:
    return concatenate(
        _each_as(arrays, lambda part: expand_dims(part, axis)), axis, out, dtype=dtype
    )


@implements(np.vstack)
def vstack(tup: Value, *, dtype: Value = None) -> Value:
    return concatenate(_each_as(tup, at_least_2d), 0, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Value, *, dtype: Value = None) -> Value:
    parts = _each_as(tup, at_least_1d)
    if len(parts) and parts[0].ndim > 1:
        return concatenate(parts, 1, dtype=dtype)
    return concatenate(parts, 0, dtype=dtype)


def _as_columns(part: Value) -> Value:
    return at_least_2d(part).T if np.ndim(part) < 2 else as_array(part)


@implements(np.column_stack)
def column_stack(tup: Value) -> Value:
    return concatenate(_each_as(tup, _as_columns), 1)


def _as_planes(part: Value) -> Value:
    return at_least_2d(part)[..., None] if np.ndim(part) < 3 else as_array(part)


@implements(np.dstack)
def dstack(tup: Value) -> Value:
    return concatenate(_each_as(tup, _as_planes), 2)


@implements(np.append)
def append(arr: Value, values: Value, axis: Value = None) -> Value:
    return concatenate((arr, values), axis)


@implements(np.delete)
def delete(arr: Value, obj: Value, axis: Value = None) -> Value:
    array = ravel(arr) if axis is None else as_array(arr)
    along = axis_of(axis or 0, array.ndim)
    kept = np.ones(array.shape[along], np.bool_)
    kept[np.asarray(obj) if isinstance(obj, tuple) else obj] = False
    made = array[joined((slice(None),) * along, (kept,))]
    if isinstance(obj, slice) or np.size(obj) == 1:
        return generate(made.shape, made.element, made.at, layout.fortran_if(array, made.shape))
    return made


@implements(np.tile)
def tile(A: Value, reps: Value) -> Value:
    counts = core.as_shape(reps)
    array = _with_axes(A, len(counts))
    shape: Shape = ()
    for count in (1,) * (array.ndim - len(counts)) + counts:
        shape = joined(shape, (count * array.shape[len(shape)],))

    def origin(index: Shape) -> Value:
        found: Shape = ()
        for position in index:
            found = joined(found, (position % array.shape[len(found)],))
        return array.at(found)

    return generate(shape, array.element, origin)


@method("repeat", np.repeat)
def repeat(a: Value, repeats: Value, axis: Value = None) -> Value:
    array = ravel(a) if axis is None else at_least_1d(a)
    along = axis_of(axis or 0, array.ndim)
    length = array.shape[along]
    if np.any(np.less(repeats, 0)):
        raise ValueError("repeats may not contain negative values")
    if np.ndim(repeats) == 0:
        times = as_index(repeats)
        shape = replaced(array.shape, along, length * times)
        return generate(
            shape, array.element, lambda at: array.at(replaced(at, along, at[along] // times))
        )
    counts = fitted(as_array(repeats), (length,))
    origins = [position for position in range(length) for _ in range(counts[position])]
    return np.take(array, np.array(origins, np.int64), along)


@method("diagonal", np.diagonal)
def diagonal(a: Value, offset: Value = 0) -> Value:
    array, shift = as_array(a), as_index(offset)
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    corner = array[max(-shift, 0) :, max(shift, 0) :]
    shape = joined(corner.shape[2:], (min(corner.shape[0], corner.shape[1]),))
    steps = joined(corner.steps[2:], (corner.steps[0] + corner.steps[1],))
    return Array(read_only(corner.memory), corner.offset, shape, steps)


@implements(np.diag)
def diag(v: Value, k: Value = 0) -> Value:
    array = as_array(v)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size, zero = len(array) + abs(as_index(k)), array.element(0)
    return generate(
        (size, size), array.element, lambda at: array.at((min(at),)) if at[1] - at[0] == k else zero
    )


def _triangle(m: Value, keeps: Item) -> Value:
    given = as_array(m)
    array = broadcast_to(given, given.shape * 2) if given.ndim == 1 else given
    zero = array.element(0)
    return generate(
        array.shape, array.element, lambda at: array.at(at) if keeps(at[-1] - at[-2]) else zero
    )


@implements(np.triu)
def upper_triangle(m: Value, k: Value = 0) -> Value:
    return _triangle(m, lambda band: band >= k)


@implements(np.tril)
def lower_triangle(m: Value, k: Value = 0) -> Value:
    return _triangle(m, lambda band: band <= k)


@implements(np.diff)
def difference(a: Value, n: Value = 1, axis: Value = -1) -> Value:
    array = as_array(a)
    require_known(n, "the order")
    if array.ndim == 0 or n < 0:
        raise ValueError("diff requires an array with an axis, and an order that is not negative")
    along = axis_of(axis, array.ndim)
    for _ in indices(n):
        later, earlier = array[_along(along, 1, None)], array[_along(along, None, -1)]
        array = later != earlier if array.element is np.bool_ else later - earlier
    return array


@implements(np.array_split)
def split_unevenly(ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    array = as_array(ary)
    along = axis_of(axis, array.ndim)
    length = array.shape[along]
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, length]
    elif indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    else:
        size, longer = divmod(length, indices_or_sections)
        cuts = [at * size + min(at, longer) for at in range(indices_or_sections + 1)]
    return [array[_along(along, cuts[at], cuts[at + 1])] for at in range(len(cuts) - 1)]


@implements(np.split)
def split(ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    length = ary.shape[axis_of(axis, ary.ndim)]
    if np.ndim(indices_or_sections) == 0 and length % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return split_unevenly(ary, indices_or_sections, axis)
