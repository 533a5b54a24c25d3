"""LLVM itself: optimising a module, and loading its machine code into this process."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

_LOCK = threading.RLock()
_FAST_CALL = 0x80


class MachineCode(NamedTuple):
    """An object file, and the C functions of Python's, NumPy's and MuJoCo's that it calls."""

    data: bytes
    externals: tuple[str, ...]


@functools.cache
def processor() -> tuple[str, str, str]:
    """The triple, name and features of this machine's."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _target_machine(level: int) -> llvm.TargetMachine:
    triple, name, features = processor()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, level, relocation, "jitdefault", jit=True)


def _optimise(
    module: llvm.ModuleRef, machine: llvm.TargetMachine, level: int, vectorise: bool
) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization, tuning.loop_unrolling = vectorise, level > 1
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


def _parsed(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    target = f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"'
    module = llvm.parse_assembly(f"{target}\n{text}", llvm.create_context())
    module.verify()
    return module


def compile_text(
    text: str, externals: Iterable[str], level: int = 3, for_simd: bool = False
) -> tuple[MachineCode, str]:
    """Returns the optimised text too."""
    with _LOCK:
        machine = _target_machine(level)
        module = _parsed(text, machine)
        if for_simd and level > 1:
            # Small arrays reach registers only after their loops are unrolled, which is too late.
            _optimise(module, machine, 2, vectorise=False)
        _optimise(module, machine, level, vectorise=level > 1)
        # The vectoriser has only now made its calls of the rare functions.
        finish = llvm.create_new_module_pass_manager()
        finish.add_always_inliner_pass()
        finish.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        optimised = str(module)
        return MachineCode(machine.emit_object(module), tuple(externals)), optimised


def compile_explicit(text: str) -> MachineCode:
    """For code whose vectors and unrolling are written out, and which LLVM had better leave."""
    with _LOCK:
        machine = _target_machine(2)
        module = _parsed(text, machine)
        _optimise(module, machine, 1, vectorise=False)
        return MachineCode(machine.emit_object(module), ())


@functools.cache
def _guard_of(name: str) -> "Loaded":
    from vecconn.compiler.mujoco.calls import guard_text

    return Loaded(compile_explicit(guard_text(name)))


def _address_of_symbol(name: str) -> int:
    if name.startswith("mj"):
        return _guard_of(name).address("guard")
    library = ctypes.pythonapi if name.startswith("Py") else _distributions()
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


@functools.cache
def _distributions() -> ctypes.CDLL:
    """NumPy documents these exports, under "Extending via CFFI"."""
    return ctypes.CDLL(np.random._generator.__file__)


class Loaded:
    """Machine code in this process. Its addresses are valid while this lives."""

    def __init__(self, code: MachineCode) -> None:
        with _LOCK:
            for name in code.externals:
                llvm.add_symbol(name, _address_of_symbol(name))
            empty = llvm.parse_assembly("")
            empty.triple = processor()[0]
            self._engine = llvm.create_mcjit_compiler(empty, _target_machine(0))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.data))
            self._engine.finalize_object()
        self._definitions: list[_MethodDefinition] = []

    def address(self, name: str) -> int:
        with _LOCK:
            return int(self._engine.get_function_address(name))

    def builtin(self, name: str) -> Callable[..., int]:
        """A function of Python's fast calling convention, which is quicker to call than ctypes."""
        definition = _MethodDefinition(name.encode(), self.address(name), _FAST_CALL, None)
        self._definitions.append(definition)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
        make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        return make(ctypes.addressof(definition), self, None)


class _MethodDefinition(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    ]
