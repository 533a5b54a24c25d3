"""From a traced function to machine code that threads run as tasks.

A kernel's work is some rounds of a few phases. The tasks of a phase run in any order and on any
thread, and all of them end before the next phase starts.
"""

import ctypes
import functools
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecconn.compiler import cache
from vecconn.compiler.native import machine
from vecconn.core import memory
from vecconn.core.system import yield_address
from vecconn.train.simd.control import as_long_as, when
from vecconn.train.simd.memory import Pointer, Variable
from vecconn.train.simd.tracing import do, named, writing
from vecconn.train.simd.values import Value, as_index, where

_FOLDERS = (*cache.COMPILER_FOLDERS, "train")
# The words that the threads share. Each counter has a cache line of its own.
_NEXT, _FINISHED, _TOTAL, _YIELD, _PHASE_ENDS, _ARGUMENTS = 0, 8, 16, 17, 18, 24
# A thread with nothing to do looks this many times, and from then on offers its core in between.
_SPINS = 200
_LINE_ITEMS = 16


class Argument(NamedTuple):
    position: int
    dtype: np.dtype[np.generic]
    is_array: bool


class Task:
    """What a traced function is given. It names its arguments as it comes to need them.

    Attributes:
        index: Within its phase.
        round: From 0.
        thread: From 0, for all threads that take part.
    """

    def __init__(self, arguments: dict[str, Argument]) -> None:
        self._arguments, self.workspace_items = arguments, 0
        self._scratch: tuple[int, Pointer] | None = None
        self.index, self.round, self.thread = (
            Value(name, "i64") for name in ("%index", "%round", "%thread")
        )

    def _word(self, name: str, dtype: npt.DTypeLike, kind: str) -> str:
        position = _ARGUMENTS + len(self._arguments)
        argument = self._arguments.setdefault(
            name, Argument(position, np.dtype(dtype), kind == "ptr")
        )
        place = named(f"getelementptr i64, ptr %words, i64 {argument.position}", in_prologue=True)
        return named(f"load {kind}, ptr {place}", in_prologue=True)

    def array(self, name: str, dtype: npt.DTypeLike = np.float32) -> Pointer:
        """It is null if the caller gives None."""
        return Pointer(self._word(name, dtype, "ptr"), dtype)

    def integer(self, name: str) -> Value:
        return Value(self._word(name, np.int64, "i64"), "i64")

    def real(self, name: str) -> Value:
        return Value(self._word(name, np.float64, "double"), "double").to("float")

    def workspace(self, count: int) -> Pointer:
        """Floats that only this thread uses."""
        first = self.workspace_items
        self.workspace_items += -(-count // _LINE_ITEMS) * _LINE_ITEMS
        return Pointer(named(f"getelementptr float, ptr %workspace, i64 {first}", True), np.float32)

    def scratch(self, count: int) -> Pointer:
        """As `workspace`, but the next call may give the same floats, which are then in cache."""
        if self._scratch is None or self._scratch[0] < count:
            self._scratch = count, self.workspace(count)
        return self._scratch[1]


Phase = Callable[[Task], None]


class _Code(NamedTuple):
    machine_code: machine.MachineCode
    arguments: dict[str, Argument]
    workspace_items: int


class Kernel:
    def __init__(self, code: _Code) -> None:
        self.arguments, self.workspace_items = code.arguments, code.workspace_items
        self._loaded = machine.Loaded(code.machine_code)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
        self.work = signature(self._loaded.address("work"))


@functools.lru_cache(64)
def kernel(phases_of: Callable[..., Sequence[Phase]], *settings: Hashable) -> Kernel:
    """The settings are all that the code depends on, and their `repr` tells them apart."""
    family = cache.family_of(repr((phases_of.__module__, phases_of.__name__, settings)), _FOLDERS)
    data = cache.load(family)
    if data is None:
        data = pickle.dumps(_compiled(phases_of(*settings)))
        cache.save(family, data)
    return Kernel(pickle.loads(data))


def _compiled(phases: Sequence[Phase]) -> _Code:
    arguments: dict[str, Argument] = {}
    texts, workspace_items = [], 0
    for number, phase in enumerate(phases):
        with writing() as function:
            phase(task := Task(arguments))
            do("ret void")
        parameters = "ptr %words, ptr %workspace, i64 %thread, i64 %round, i64 %index"
        texts.append(function.text(f"internal void @phase{number}({parameters}) noinline"))
        workspace_items = max(workspace_items, task.workspace_items)
    with writing() as function:
        _take_tasks(len(phases))
        do("ret void")
    texts.append(function.text("void @work(ptr %words, ptr %workspace, i64 %thread)"))
    return _Code(machine.compile_explicit("\n".join(texts)), arguments, workspace_items)


def _take_tasks(num_phases: int) -> None:
    """A thread takes only a task that can start, so one that loses its core holds nobody up."""
    words, idle = Pointer("%words", np.int64), Variable(as_index(0))
    ends = [words[_PHASE_ENDS + phase] for phase in range(num_phases)]
    starts, following = [as_index(0), *ends[:-1]], Variable(as_index(0))

    def counter(at: int) -> Value:
        return Value(named(f"load atomic i64, ptr {(words + at).text} acquire, align 8"), "i64")

    def is_any_left() -> Value:
        following.value = counter(_NEXT)
        return following.value < words[_TOTAL]

    with as_long_as(is_any_left):
        task = following.value
        position, start = task % ends[-1], starts[0]
        for later in starts[1:]:
            start = where(position >= later, later, start)
        idle.value = idle.value + 1
        with when(counter(_FINISHED) >= task - position + start):
            exchange = f"cmpxchg ptr {(words + _NEXT).text}, {task}, {task + 1} acq_rel acquire"
            with when(Value(named(f"extractvalue {{i64, i1}} {named(exchange)}, 1"), "i1")):
                given = f"i64 %thread, {task // ends[-1]}, {position - start}"
                for number, (first, end) in enumerate(zip(starts, ends, strict=True)):
                    with when((position >= first) & (position < end)):
                        do(f"call void @phase{number}(ptr %words, ptr %workspace, {given})")
                named(f"atomicrmw add ptr {(words + _FINISHED).text}, i64 1 acq_rel")
                idle.value = 0
        with when(idle.value > _SPINS):
            call_address(words[_YIELD])


def call_address(address: Value, *words: Value) -> Value:
    """Call a C function of integers."""
    function = named(f"inttoptr {address} to ptr")
    return Value(named(f"call i64 {function}({', '.join(map(str, words))})"), "i64")


Given = np.ndarray | float | None


class Call:
    """A kernel and its arguments, which hold until they are set again."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._arrays = kernel, dict[str, np.ndarray | None]()
        layout = {"words": ((_ARGUMENTS + len(kernel.arguments),), np.dtype(np.int64))}
        words = memory.allocate(layout)["words"]
        self._address, self._integers, self._reals = (
            words.ctypes.data,
            words.data,
            words.view(float).data,
        )
        self._integers[_YIELD] = yield_address()
        self._missing = set(kernel.arguments)
        self._workspaces: list[tuple[np.ndarray, int]] = []

    def set(self, given: Mapping[str, Given]) -> None:
        """What the kernel has no use for is ignored."""
        for name in given.keys() & self._kernel.arguments.keys():
            (position, dtype, is_array), value = self._kernel.arguments[name], given[name]
            if not is_array:
                (self._reals if dtype.kind == "f" else self._integers)[position] = value  # type: ignore[call-overload]
            elif name in self._missing or value is not self._arrays[name]:
                assert value is None or isinstance(value, np.ndarray)
                assert value is None or (value.dtype == dtype and value.flags.c_contiguous), name
                self._arrays[name] = value
                self._integers[position] = 0 if value is None else value.ctypes.data
            self._missing.discard(name)

    def forget_arrays(self) -> None:
        """So that they can be freed. They must be set again."""
        self._missing |= self._arrays.keys()
        self._arrays = {}

    def prepare(self, tasks: Sequence[int], rounds: int, threads: int) -> None:
        """`tasks` is how many each phase has."""
        assert not self._missing, self._missing
        words, end = self._integers, 0
        for phase, count in enumerate(tasks):
            words[_PHASE_ENDS + phase] = end = end + count
        words[_NEXT] = words[_FINISHED] = 0
        words[_TOTAL] = rounds * end
        while len(self._workspaces) < threads:
            layout = {"floats": ((self._kernel.workspace_items,), np.dtype(np.float32))}
            floats = memory.allocate(layout)["floats"]
            self._workspaces.append((floats, floats.ctypes.data))

    def work(self, thread: int) -> None:
        """Take tasks, without the GIL, until none is left."""
        self._kernel.work(self._address, self._workspaces[thread][1], thread)
