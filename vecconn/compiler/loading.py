"""Finds a kernel that is still right for a class, or has one built. A hit imports no compiler."""

import contextlib
import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vecconn.compiler import cache
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher.plan import GymnasiumPlan, Plan, Variation
from vecconn.compiler.native.machine import Loaded, MachineCode
from vecconn.compiler.world import World

_LOCK = threading.RLock()
_PATIENCE_SECONDS = 1.5
# By family, the entries that this process has used, the last first.
_used: dict[str, list[bytes]] = {}


class Runtime(NamedTuple):
    """The compiled functions that all kernels share. The last two are addresses."""

    run: Callable[[int, int, int], int]
    start_streams: Callable[[int, int, int], int]
    release: Callable[[int, int, int], int]
    gather_tapes: Callable[[int, int, int], int]
    scatter_tapes: Callable[[int, int, int], int]
    release_tapes: Callable[[int, int, int], int]
    run_range: int
    grow: int


@functools.cache
def runtime() -> Runtime:
    family = cache.family_of("runtime")
    with _LOCK:
        data = cache.load(family)
        if data is None:
            from vecconn.compiler.build import build_runtime

            data = pickle.dumps(build_runtime())
            cache.save(family, data)
        code = loaded(pickle.loads(data))
    return Runtime(
        run=code.builtin("run"),
        start_streams=code.builtin("start_streams"),
        release=code.builtin("release"),
        gather_tapes=code.builtin("gather_tapes"),
        scatter_tapes=code.builtin("scatter_tapes"),
        release_tapes=code.builtin("release_tapes"),
        run_range=code.address("run_range"),
        grow=code.address("grow"),
    )


@functools.cache
def loaded(code: MachineCode) -> Loaded:
    return Loaded(code)


class _Pickler(pickle.Pickler):
    """Live objects are stored as their numbers in the world that read them."""

    def __init__(self, file: io.BytesIO, world: World) -> None:
        super().__init__(file)
        self._world = world

    def persistent_id(self, value: object) -> int | None:
        return None if type(value) is tuple else self._world.index_of(value)


def _stored(kernel: Kernel, world: World) -> bytes | None:
    """None if the kernel refers to something that another process could not find."""
    file = io.BytesIO()
    try:
        pickle.dump((world.reads, world.digest()), file)
        _Pickler(file, world).dump(kernel)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    found = all(world.index_of(value) is not None for value, _ in kernel.pool)
    return file.getvalue() if world.complete and found else None


def _restored(data: bytes, plan: Plan) -> Kernel | None:
    file, world = io.BytesIO(data), World(plan.components)
    try:
        reads, digest = pickle.load(file)
    except (AttributeError, ImportError):  # A class that a read names is gone.
        return None
    if not world.replay(reads) or world.digest() != digest:
        return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return world.objects[index]

    with contextlib.suppress(AttributeError, ImportError):
        kernel: Kernel = Unpickler(file).load()
        return kernel
    return None


def _family(plan: Plan, variation: Variation) -> str:
    """Narrows the search. Only the replay of a kernel's reads proves it right."""
    world = World(plan.components)
    for component in plan.components.objects.values():
        for name in ("step", "reset"):
            world.class_attribute(type(component), name)
    varying = sorted(variation.samples), sorted(variation.aliased), plan.untyped
    return cache.family_of(f"{plan.key}{varying}{world.digest()}")


def cached_kernels(plan: Plan, variation: Variation) -> Iterator[Kernel]:
    """Those that were compiled from the same code and constants. The caller's state may not fit."""
    family = _family(plan, variation)
    for data in list(_used.get(family, ())):
        if (kernel := _restored(data, plan)) is not None:
            yield kernel
    for path, data in cache.entries(family):
        if data not in _used.get(family, ()) and (kernel := _restored(data, plan)) is not None:
            cache.note_use(path)
            _used.setdefault(family, []).insert(0, data)
            yield kernel


class NewKernel(NamedTuple):
    """A kernel that is not cached until it is trusted."""

    kernel: Kernel
    keep: Callable[[], None]


@contextlib.contextmanager
def _sign_of_progress(plan: Plan) -> Iterator[None]:
    """Whoever hands over another's env may not expect to wait."""
    line = f"Compiling {plan.title}. Later runs will take it from the cache."
    timer = threading.Timer(_PATIENCE_SECONDS, print, [line], {"file": sys.stderr})
    if isinstance(plan, GymnasiumPlan):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def new_kernel(plan: Plan, variation: Variation, is_first: bool) -> NewKernel:
    """`is_first` says that a new batch needs this kernel, so the next one should find it first."""
    from vecconn.compiler.build import build_kernel

    with _LOCK, _sign_of_progress(plan):
        kernel, world = build_kernel(plan, variation)
    families = {_family(plan, variation), _family(plan, Variation() if is_first else variation)}
    data = _stored(kernel, world)

    def keep() -> None:
        if data is not None:
            for family in families:
                _used.setdefault(family, []).insert(0, data)
                cache.save(family, data, world.digest())

    return NewKernel(kernel, keep)
