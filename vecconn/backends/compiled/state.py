"""All the attributes of a compiled batch, and the kernel that is compiled for them.

The kernel holds the attributes that its code needs as state. Any other that Python code changes is
kept here, as a Python object. If Python gives an attribute a value that the kernel has no room for,
or changes one that it took for a constant, a kernel is compiled that allows for that.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.storage import Storage, Values
from vecconn.compiler import graphs, loading
from vecconn.compiler.errors import CompileError, Refusal
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import NativePlan, Plan, Variation
from vecconn.compiler.ownership import is_data
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.schema.writer import MisfitError, is_same
from vecconn.compiler.world import MISSING
from vecconn.core import objects
from vecconn.core.objects import ATOMS, Copier, Copy, walk

_MOST_SAMPLES = 8
# NumPy takes 128 bits from the system where it is given no seed.
_LONGEST_SEED = 96


class PlainValues(NamedTuple):
    """A number or an array for each env. `is_python` if the numbers are not NumPy's."""

    array: np.ndarray
    is_python: bool

    def of(self, env: int) -> object:
        return self.array.item(env) if self.is_python else self.array[env].copy()


class Contents(NamedTuple):
    """The attributes of all envs, apart from any kernel. What is not here is as it was made.

    Attributes:
        columns: The attributes that are numbers or arrays.
        objects: By env. They take precedence. In them, the env is the prototype, and its
            `np_random` is `OWN_GENERATOR`.
        was_reset: For each env, whether it has had its first reset, where that matters.
    """

    columns: dict[str, PlainValues]
    objects: dict[int, Values]
    tables: SetTables
    was_reset: np.ndarray | None = None


class _NoRoomError(Exception):
    """A kernel cannot hold an env's values. The variation says what it would take."""

    def __init__(self, needed: Variation) -> None:
        self.needed = needed


def substituted(values: Values, replacements: Mapping[int, object], tables: SetTables) -> Values:
    """The values with some objects, given by `id`, replaced. Only what leads to one is copied."""
    holders: dict[int, list[int]] = {}
    waiting, seen = list(values.values()), set()
    for value in waiting:
        if id(value) not in seen and id(value) not in replacements:
            seen.add(id(value))
            for part in objects.contents(value):
                if type(part) not in ATOMS:
                    holders.setdefault(id(part), []).append(id(value))
                    waiting.append(part)
    met = [key for key in map(id, waiting) if key in replacements]
    leading = set(graphs.postorder(met, lambda key: holders.get(key, ())))
    copier = Copier(lambda value: id(value) not in leading)
    copier.copies |= {key: Copy(None, replacements[key]) for key in met}
    found = {name: copier.copy(value) for name, value in values.items()}
    for key in tables.keys() & copier.copies.keys():
        copied = copier.copies[key].made
        tables[id(copied)] = tables[key]._replace(items=copied)
    return found


class BatchState:
    """Starts with a copy of the prototype's attributes for each env.

    Args:
        columns: The arrays of the plan's columns, by name.
        try_out: Raises if a new kernel does not do what Python does.
        kernel: One to use in place of looking for one.
        variation: What the first kernel must allow for.

    Attributes:
        extras: By env, the attributes that only Python code has a use for and has changed.
        check_kernel: Raises if another kernel may not take over.
        on_change: Called with the old runner, once a new kernel has taken over.
    """

    storage: Storage
    runner: Runner

    def __init__(
        self,
        plan: Plan,
        columns: Mapping[str, np.ndarray],
        threads: int | None,
        try_out: Callable[[Kernel], None],
        kernel: Kernel | None = None,
        variation: Variation | None = None,
    ) -> None:
        self.plan, self.components = plan, plan.components
        self._was_reset = columns.get("was_reset")
        self._columns, self._threads, self._try_out = columns, threads, try_out
        self.size = len(columns["streams"])
        self.variation = variation or Variation()
        self.extras: dict[int, Values] = {}
        self.check_kernel: Callable[[Kernel], None] = lambda _: None
        self.on_change: Callable[[Runner], None] = lambda _: None
        self._load(Contents({}, {}, {}), kernel, is_first=True)

    def first_values(self, names: Iterable[str]) -> Values:
        """As the prototype has them."""
        own = self.components.attributes
        values = {name: own.get(name, MISSING) for name in names}
        generator = own.get("_np_random")
        return substituted(values, {id(generator): OWN_GENERATOR}, {}) if generator else values

    def unheld(self, env: int) -> frozenset[str]:
        """The kernel's attributes that are still extras for an env that has not been reset."""
        return _unheld(self.storage.kernel, self._was_reset, env)

    def all_were_reset(self) -> bool:
        return self._was_reset is None or bool(self._was_reset.all())

    def extras_of(self, env: int) -> Values:
        if env not in self.extras:
            return {}
        held = self.storage.kernel.attributes.keys() - self.unheld(env)
        return {name: value for name, value in self.extras[env].items() if name not in held}

    def drop_first_values(self) -> None:
        """Free those that resets have replaced."""
        if self.storage.kernel.set_by_reset:
            self.extras = {env: kept for env in self.extras if (kept := self.extras_of(env))}

    def adopt(self, contents: Contents, kernel: Kernel | None = None) -> None:
        """Replace all attributes, with another kernel if need be. An error changes nothing."""
        old = self.runner
        self._load(contents, kernel, is_first=False)
        self.on_change(old)
        old.close()

    def _load(self, contents: Contents, kernel: Kernel | None, is_first: bool) -> None:
        variation, candidates = self.variation, [] if kernel is None else [kernel]
        while True:
            try:
                storage, extras = self._first_that_fits(candidates, variation, contents, is_first)
                break
            except _NoRoomError as error:
                variation, candidates = _extended(variation, error.needed), []
        self.check_kernel(storage.kernel)
        self.storage, self.extras, self.variation = storage, extras, variation
        self.runner = Runner(storage, self._columns, self._threads)
        for name in self.plan.shared:
            self.share(name, getattr(self.components.root, name))
        for name in storage.plain:
            self.note_written(name, is_whole=True)

    def _first_that_fits(
        self, given: list[Kernel], variation: Variation, contents: Contents, is_first: bool
    ) -> tuple[Storage, dict[int, Values]]:
        for kernel in given or loading.cached_kernels(self.plan, variation):
            try:
                return self._filled(kernel, contents)
            except _NoRoomError as error:
                needed = error.needed
                # A kernel from the cache may have been compiled for other values of the same names.
                if given or needed.aliased or needed.samples.keys() - kernel.attributes.keys():
                    raise
        kernel, keep = loading.new_kernel(self.plan, variation, is_first)
        filled = self._filled(kernel, contents)
        self._try_out(kernel)
        keep()
        return filled

    def _filled(self, kernel: Kernel, contents: Contents) -> tuple[Storage, dict[int, Values]]:
        storage = Storage(self.plan, kernel, self._columns["streams"])
        first = self.first_values(kernel.attributes)
        if isinstance(self.plan, NativePlan):
            _refuse_unseeded_generators(self.plan.env, first)
        self._put(storage, None, first, {}, kernel.set_by_reset)
        moved = {}
        for name, column in contents.columns.items():
            if name in storage.plain and storage.fits(name, column.of(0)):
                storage.plain[name][...] = column.array
            else:
                moved[name] = column
        extras = {}
        given = first.keys() - contents.columns.keys()
        missing = {name: first[name] for name in kernel.set_by_reset & given}
        is_late = missing and contents.was_reset is not None and contents.was_reset.any()
        for env in range(self.size) if moved or is_late else contents.objects:
            unheld = _unheld(kernel, contents.was_reset, env)
            values = {name: column.of(env) for name, column in moved.items()}
            values |= contents.objects.get(env, {})
            defaults = {n: first[n] for n in {*storage.structured, *missing} - unheld}
            if kept := self._put(storage, env, defaults | values, contents.tables, unheld):
                extras[env] = kept
        return storage, extras

    def _put(
        self,
        storage: Storage,
        env: int | None,
        values: Values,
        tables: SetTables,
        unheld: frozenset[str],
    ) -> Values:
        """Store what the kernel holds, and return the rest. With no room, nothing is stored."""
        kernel, own = storage.kernel, self.components.attributes
        extras = {n: v for n, v in values.items() if n not in kernel.attributes or n in unheld}
        values = {name: value for name, value in values.items() if name not in unheld}
        misfits = [
            n for n in storage.plain.keys() & values.keys() if not storage.fits(n, values[n])
        ]
        misfits += [
            n
            for n in extras.keys() & kernel.constants
            if not is_same(values[n], own.get(n, MISSING))
        ]
        aliased = self._aliased(storage, values)
        image = None
        if not values.keys().isdisjoint(storage.structured):
            try:
                image = storage.image_of(values, tables, unheld)
            except MisfitError:
                misfits += storage.structured
        if misfits or aliased:
            samples = substituted(values, {id(OWN_GENERATOR): np.random.default_rng(0)}, {})
            names = {*misfits, *aliased} & samples.keys()
            raise _NoRoomError(Variation({name: [samples[name]] for name in names}, aliased))
        if image is not None and env is None:
            storage.put_in_all(image)
        elif image is not None and env is not None:
            storage.put(image, env)
        for name in storage.plain.keys() & values.keys():
            # Pages of zeros cost nothing until they are written.
            if env is not None or any(np.asarray(values[name]).tobytes()):
                storage.plain[name][... if env is None else env] = values[name]
        return extras

    def _aliased(self, storage: Storage, values: Values) -> frozenset[str]:
        """The attributes outside the heap that share an object with one that the kernel holds."""
        holders: dict[int, set[str]] = {}
        parts = {name: value for name, value in values.items() if type(value) not in ATOMS}
        if parts.keys() <= storage.on_heap:
            return frozenset()
        for name, value in parts.items():
            for each in walk([value], {*self.components.ids, *storage.constant_ids}):
                if is_data(each):
                    holders.setdefault(id(each), set()).add(name)
        held = storage.kernel.attributes.keys()
        shared = [names for names in holders.values() if len(names) > 1 and names & held]
        return frozenset(name for names in shared for name in names if name not in storage.on_heap)

    def contents(self, skipped: tuple[int, Collection[str]] = (-1, ())) -> Contents:
        """`skipped` is an env, and attributes of it that are not to be read."""
        storage = self.storage
        columns = {
            name: PlainValues(column, storage.is_python(name))
            for name, column in storage.plain.items()
        }
        was_reset = None if self._was_reset is None else self._was_reset.copy()
        contents = Contents(
            columns, {env: self.extras_of(env) for env in self.extras}, {}, was_reset
        )
        for env in range(self.size if storage.structured or storage.kernel.set_by_reset else 0):
            reader, unheld = storage.reader(env), self.unheld(env)
            left_out = {*unheld, *skipped[1]} if env == skipped[0] else unheld
            read = storage.read(env, reader, [n for n in storage.structured if n not in left_out])
            contents.objects[env] = self.first_values(unheld) | contents.objects.get(env, {}) | read
            contents.tables.update(reader.tables)
        return contents

    def store(self, env: int, values: Values, tables: SetTables) -> None:
        """Set some of an env's attributes. If any is structured, all those must be given."""
        values = self.extras_of(env) | values
        try:
            if extras := self._put(self.storage, env, values, tables, self.unheld(env)):
                self.extras[env] = extras
            else:
                self.extras.pop(env, None)
        except _NoRoomError:
            contents = self.contents((env, values.keys()))
            contents.objects.setdefault(env, {}).update(values)
            contents.tables.update(tables)
            self.adopt(contents, self.storage.kernel)
            return
        for name in self.storage.plain.keys() & values.keys():
            self.note_written(name, is_whole=False)

    def write(self, name: str, rows: np.ndarray | list[int] | None, values: object) -> None:
        """Into the column of a plain attribute. With no `rows`, for all envs."""
        self.storage.plain[name][... if rows is None else rows] = values
        self.note_written(name, rows is None or len(rows) == self.size)

    def note_written(self, name: str, is_whole: bool) -> None:
        (column,), array = self.storage.kernel.attributes[name].columns, self.storage.plain[name]
        if self.size > control.TILE and column.role == "input":
            bits = array.view(f"u{array.itemsize}")
            self.runner.set_alike(column, is_whole and bool((bits == bits[0]).all()))

    def limit_threads(self, limit: int) -> None:
        self._threads = min(limit, self._threads or limit)
        self.runner.limit_threads(self._threads)

    def share(self, name: str, data: np.ndarray) -> None:
        self.components.attributes[name] = data
        self.runner.share(name, data)

    def close(self) -> None:
        self.runner.close()


def _unheld(kernel: Kernel, was_reset: np.ndarray | None, env: int) -> frozenset[str]:
    return frozenset() if was_reset is not None and was_reset[env] else kernel.set_by_reset


def _refuse_unseeded_generators(env: object, first: Values) -> None:
    """Each plain env would get a stream of its own, where these would all get one."""
    for name, value in first.items():
        for each in walk([value], {id(env)}):
            seeds = each.bit_generator.seed_seq if isinstance(each, np.random.Generator) else None
            entropy = getattr(seeds, "entropy", 0)
            if isinstance(entropy, int) and entropy.bit_length() > _LONGEST_SEED:
                cause = f"`self.{name}` holds a generator with no seed, made once for the batch."
                raise CompileError.of([Refusal(cause, "Draw from `self.np_random`.")])


def _extended(variation: Variation, needed: Variation) -> Variation:
    samples = {name: list(values) for name, values in variation.samples.items()}
    for name, values in needed.samples.items():
        if len(samples.setdefault(name, [])) > _MOST_SAMPLES:
            raise CompileError(
                f"Compiled code cannot hold all the values that `{name}` is given, such as "
                f"{values[0]!r}. Keep to numbers, strings, arrays, containers and plain objects."
            )
        samples[name] += values
    return variation._replace(samples=samples, aliased=variation.aliased | needed.aliased)
