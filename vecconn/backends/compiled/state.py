"""All the attributes of a compiled batch, and the kernel that is compiled for them.

The kernel holds the attributes that its code needs as state. Any other that Python code changes is
kept here, as a Python object. If Python gives an attribute a value that the kernel has no room for,
or changes one that it took for a constant, a kernel is compiled that allows for that.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from vecconn.backends.compiled.runner import Runner
from vecconn.backends.compiled.storage import Storage, Values
from vecconn.compiler import loading
from vecconn.compiler.errors import CompileError, Refusal
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import Plan, Variation
from vecconn.compiler.ownership import is_data, walk
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.schema.writer import MisfitError, is_same
from vecconn.compiler.world import MISSING
from vecconn.core.objects import Copier, Copy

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
    """

    columns: dict[str, PlainValues]
    objects: dict[int, Values]
    tables: SetTables


class _NoRoomError(Exception):
    """A kernel cannot hold an env's values. The variation says what it would take."""

    def __init__(self, needed: Variation) -> None:
        self.needed = needed


def substituted(values: Values, replacements: Mapping[int, object], tables: SetTables) -> Values:
    """The values with some objects, given by `id`, replaced. They are copied only if need be."""
    if not any(id(each) in replacements for each in walk(values.values(), set())):
        return values
    copier = Copier()
    copier.copies |= {key: Copy(None, replacement) for key, replacement in replacements.items()}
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

    Attributes:
        extras: By env, the attributes that only Python code has a use for and has changed.
        on_change: Called with the old runner, once a new kernel has taken over.
    """

    storage: Storage
    runner: Runner

    def __init__(
        self,
        plan: Plan,
        columns: Mapping[str, np.ndarray],
        threads: int,
        try_out: Callable[[Kernel], None],
        kernel: Kernel | None = None,
    ) -> None:
        self.plan, self.env = plan, plan.env
        self._columns, self._threads, self._try_out = columns, threads, try_out
        self.size = len(columns["streams"])
        self.variation = Variation()
        self.extras: dict[int, Values] = {}
        self.on_change: Callable[[Runner], None] = lambda _: None
        self._load(Contents({}, {}, {}), kernel, is_first=True)

    def first_values(self, names: Iterable[str]) -> Values:
        """As the prototype has them."""
        own = vars(self.env)
        values = {name: own.get(name, MISSING) for name in names}
        generator = own.get("_np_random")
        return substituted(values, {id(generator): OWN_GENERATOR}, {}) if generator else values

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
        self.storage, self.extras, self.variation = storage, extras, variation
        self.runner = Runner(storage, self._columns, self._threads)
        for name in self.plan.shared:
            self.share(name, getattr(self.env, name))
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
        _refuse_unseeded_generators(self.env, first)
        self._put(storage, None, first, {})
        moved = {}
        for name, column in contents.columns.items():
            if name in storage.plain and storage.fits(name, column.of(0)):
                storage.plain[name][...] = column.array
            else:
                moved[name] = column
        extras = {}
        for env in range(self.size) if moved else contents.objects:
            values = {name: column.of(env) for name, column in moved.items()}
            values |= contents.objects.get(env, {})
            structured = {name: first[name] for name in storage.structured}
            if kept := self._put(storage, env, structured | values, contents.tables):
                extras[env] = kept
        return storage, extras

    def _put(self, storage: Storage, env: int | None, values: Values, tables: SetTables) -> Values:
        """Store what the kernel holds, and return the rest. With no room, nothing is stored."""
        kernel, own = storage.kernel, vars(self.env)
        extras = {name: value for name, value in values.items() if name not in kernel.attributes}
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
                image = storage.image_of(values, tables)
            except MisfitError:
                misfits += storage.structured
        if misfits or aliased:
            samples = substituted(values, {id(OWN_GENERATOR): np.random.default_rng(0)}, {})
            names = {*misfits, *aliased} & samples.keys()
            raise _NoRoomError(Variation({name: [samples[name]] for name in names}, aliased))
        if image is not None:
            storage.put(image, env)
        for name in storage.plain.keys() & values.keys():
            # Pages of zeros cost nothing until they are written.
            if env is not None or any(np.asarray(values[name]).tobytes()):
                storage.plain[name][... if env is None else env] = values[name]
        return extras

    def _aliased(self, storage: Storage, values: Values) -> frozenset[str]:
        """The attributes outside the heap that share an object with one that the kernel holds."""
        holders: dict[int, set[str]] = {}
        for name, value in values.items():
            for each in walk([value], {id(self.env), *map(id, storage.constants.values())}):
                if is_data(each):
                    holders.setdefault(id(each), set()).add(name)
        held = storage.kernel.attributes.keys()
        shared = [names for names in holders.values() if len(names) > 1 and names & held]
        return frozenset(
            name for names in shared for name in names if name not in storage.structured
        )

    def contents(self) -> Contents:
        storage = self.storage
        columns = {
            name: PlainValues(column, storage.is_python(name))
            for name, column in storage.plain.items()
        }
        contents = Contents(columns, {env: dict(values) for env, values in self.extras.items()}, {})
        for env in range(self.size if storage.structured else 0):
            reader = storage.reader(env)
            contents.objects.setdefault(env, {}).update(storage.read(env, reader))
            contents.tables.update(reader.tables)
        return contents

    def store(self, env: int, values: Values, tables: SetTables) -> None:
        """Set some of an env's attributes. If any is structured, all those must be given."""
        values = self.extras.get(env, {}) | values
        try:
            if extras := self._put(self.storage, env, values, tables):
                self.extras[env] = extras
        except _NoRoomError:
            contents = self.contents()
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

    def share(self, name: str, data: np.ndarray) -> None:
        vars(self.env)[name] = data
        self.runner.share(name, data)

    def close(self) -> None:
        self.runner.close()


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
            raise TypeError(
                f"Compiled code cannot hold all the values that `{name}` is given, such as "
                f"{values[0]!r}. Keep to numbers, strings, arrays, containers and plain objects."
            )
        samples[name] += values
    return Variation(samples, variation.aliased | needed.aliased)
