"""Calls of MuJoCo's C functions, which come back when it reports an error.

By default MuJoCo ends the process on an error. As its own Python bindings do, a *guard* gives the
thread a handler that jumps back out of the call.
"""

import ctypes
import functools
import re
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import mujoco
import numpy as np
from mujoco.introspect import ast_nodes, functions

from vecconn.compiler.mujoco import structs

MESSAGE_BYTES = 1280
# More than the `jmp_buf` of any platform. The message's address and the earlier handler follow it.
_JUMP_BYTES = 512
# The arrays whose sizes C leaves open: by parameter, or by function and parameter.
_JACOBIAN, _POSITIONS, _VELOCITIES = (3, "nv"), ("nq",), ("nv",)
_SHAPES: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(("jacp", "jacr", "jacPoint", "jacAxis", "mj_angmomMat.mat"), _JACOBIAN),
    **dict.fromkeys(("qpos", "qpos1", "qpos2"), _POSITIONS),
    **dict.fromkeys(("qvel", "qfrc_target", "mj_rne.result"), _VELOCITIES),
    **dict.fromkeys(("mj_mulM.res", "mj_mulM.vec"), _VELOCITIES),
    "mj_fullM.dst": ("nv", "nv"),
    "geomgroup": (mujoco.mjNGROUP,),
}


class Parameter(NamedTuple):
    """`element` is the class of a number, or of an array's numbers."""

    name: str
    kind: Literal["mjModel", "mjData", "number", "array"]
    element: type = object
    shape: tuple[int | str, ...] = ()
    is_written: bool = False
    may_be_none: bool = False
    has_default: bool = False


class Signature(NamedTuple):
    """`result` is the class of the number that C returns, if any."""

    name: str
    parameters: tuple[Parameter, ...]
    result: type | None


def _number_class(name: str) -> type:
    return np.dtype(np.dtype(structs.NUMBERS[name]).str).type


def _parameter(
    function: str, declared: ast_nodes.FunctionParameterDecl, in_python: str
) -> Parameter | None:
    """`in_python` is its annotation and its default."""
    name, of = declared.name, declared.type
    item = getattr(of, "inner_type", of)
    if not isinstance(item, ast_nodes.ValueType) or item.name == "char":
        return None
    if item.name in ("mjModel", "mjData"):
        return Parameter(name, item.name, is_written=not item.is_const)
    if item.name not in structs.NUMBERS:
        return None
    if item is of:
        return Parameter(name, "number", _number_class(item.name))
    shape = getattr(of, "extents", None) or _SHAPES.get(f"{function}.{name}", _SHAPES.get(name))
    if shape is None:
        return None
    flags = not item.is_const, "| None" in in_python, "= None" in in_python
    return Parameter(name, "array", _number_class(item.name), shape, *flags)


@functools.cache
def signature_of(name: str) -> Signature | None:
    """None unless the function takes only models, data, numbers, and arrays of known sizes."""
    declared, heading = functions.FUNCTIONS[name], getattr(mujoco, name).__doc__.partition("\n")[0]
    _, *words = re.split(r"(?:\(|, )(\w+): ", heading.partition(") ->")[0])
    in_python = dict(zip(words[::2], words[1::2], strict=True))
    in_python.pop("nstep", None)
    result = "void" if heading.endswith("-> None") else str(declared.return_type)
    if list(in_python) != [each.name for each in declared.parameters]:
        return None
    parameters = [_parameter(name, each, in_python[each.name]) for each in declared.parameters]
    if None in parameters or result not in ("void", *structs.NUMBERS):
        return None
    returned = None if result == "void" else _number_class(result)
    return Signature(name, tuple(filter(None, parameters)), returned)


@functools.cache
def library() -> ctypes.CDLL:
    folder = Path(mujoco.__file__).parent
    (path,) = [*folder.glob("libmujoco.*"), *folder.glob("mujoco.dll")]
    return ctypes.CDLL(str(path))


def _constant(source: ctypes.CDLL, name: str) -> str:
    return f"inttoptr (i64 {ctypes.cast(source[name], ctypes.c_void_p).value} to ptr)"


def _jumps() -> tuple[str, str]:
    """Those that leave signal masks alone. With no frame, that of Windows does not unwind."""
    if sys.platform == "win32":
        runtime = ctypes.CDLL("ucrtbase")
        return _constant(runtime, "__intrinsic_setjmp"), _constant(runtime, "longjmp")
    return _constant(ctypes.CDLL(None), "_setjmp"), _constant(ctypes.CDLL(None), "_longjmp")


@functools.cache
def _thread_key() -> str:
    """Under which each thread keeps the frame of its guard."""
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key))
    return f"ptr inttoptr (i64 {key} to ptr)"


def guard_frame_text() -> str:
    """An instruction that gives the frame of this thread's guard, or null outside one."""
    return f"call ptr {_constant(ctypes.pythonapi, 'PyThread_tss_get')}({_thread_key()})"


def _handler_text() -> str:
    log, python = structs.members("mjLogMessage"), ctypes.pythonapi
    return f"""
        @plain = private constant [5 x i8] c"%s%s\\00"
        @placed = private constant [7 x i8] c"%s: %s\\00"
        @nothing = private constant [1 x i8] zeroinitializer
        define internal void @handler(ptr %log) {{
          %frame = {guard_frame_text()}
          %level.at = getelementptr i8, ptr %log, i64 {log["level"].offset}
          %level = load i32, ptr %level.at
          %is.error = icmp eq i32 %level, {int(mujoco.mjtLogLevel.mjLOG_ERROR)}
          br i1 %is.error, label %error, label %warning
        warning:
          %onward.at = getelementptr i8, ptr %frame, i64 {_JUMP_BYTES + 8}
          %onward = load ptr, ptr %onward.at
          call void %onward(ptr %log)
          ret void
        error:
          %message.at = getelementptr i8, ptr %frame, i64 {_JUMP_BYTES}
          %message = load ptr, ptr %message.at
          %subject = getelementptr i8, ptr %log, i64 {log["subject"].offset}
          %function.at = getelementptr i8, ptr %log, i64 {log["func"].offset}
          %function = load ptr, ptr %function.at
          %is.plain = icmp eq ptr %function, null
          %format = select i1 %is.plain, ptr @plain, ptr @placed
          %place = select i1 %is.plain, ptr @nothing, ptr %function
          call i32 (ptr, i64, ptr, ...) {_constant(python, "PyOS_snprintf")}(
              ptr %message, i64 {MESSAGE_BYTES}, ptr %format, ptr %place, ptr %subject)
          call void {_jumps()[1]}(ptr %frame, i32 1)
          unreachable
        }}"""


def _drop_exception_text() -> str:
    """A callback in Python that has raised leaves its exception on the thread. This prints it."""
    python = ctypes.pythonapi
    return f"""
        define internal void @drop_exception() {{
          %state = call i32 {_constant(python, "PyGILState_Ensure")}()
          %raised = call ptr {_constant(python, "PyErr_Occurred")}()
          %is.none = icmp eq ptr %raised, null
          br i1 %is.none, label %leave, label %print
        print:
          call void {_constant(python, "PyErr_WriteUnraisable")}(ptr null)
          br label %leave
        leave:
          call void {_constant(python, "PyGILState_Release")}(i32 %state)
          ret void
        }}"""


def passed_as(element: type) -> type:
    """The class in which a number reaches a guard. C widens what is narrower than an `int`."""
    return np.int32 if np.dtype(element).itemsize < 4 else element


def _llvm_type(element: type) -> str:
    dtype = np.dtype(element)
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


def guard_text(name: str) -> str:
    """Of `guard(message, result, *arguments)`, which returns 1 after an error, and else 0.

    Models, data and arrays are passed by address, as are the first two.
    """
    signature = signature_of(name)
    assert signature is not None
    kinds = (
        _llvm_type(passed_as(p.element)) if p.kind == "number" else "i64"
        for p in signature.parameters
    )
    arguments = [f"{kind} %a{position}" for position, kind in enumerate(kinds)]
    target = f"{_constant(library(), name)}({', '.join(arguments)})"
    call = f"call void {target}"
    if signature.result is not None:
        kind = _llvm_type(signature.result)
        call = f"%value = call {kind} {target}\nstore {kind} %value, ptr %result"
    set_handler = _constant(library(), "_mjPRIVATE_setTlsLogHandler")
    set_frame = _constant(ctypes.pythonapi, "PyThread_tss_set")
    return f"""{_handler_text()}{_drop_exception_text()}
        define i64 @guard({", ".join(["ptr %message", "ptr %result", *arguments])}) {{
          %frame = alloca [{_JUMP_BYTES + 16} x i8], align 16
          call i32 {set_frame}({_thread_key()}, ptr %frame)
          %before = call ptr {set_handler}(ptr @handler)
          %global = call ptr {_constant(library(), "_mjPRIVATE_getGlobalLogHandler")}()
          %had.none = icmp eq ptr %before, null
          %onward = select i1 %had.none, ptr %global, ptr %before
          %message.at = getelementptr i8, ptr %frame, i64 {_JUMP_BYTES}
          store ptr %message, ptr %message.at
          %onward.at = getelementptr i8, ptr %frame, i64 {_JUMP_BYTES + 8}
          store ptr %onward, ptr %onward.at
          %jumped = call i32 {_jumps()[0]}(ptr %frame, ptr null) returns_twice
          %is.first = icmp eq i32 %jumped, 0
          br i1 %is.first, label %run, label %failed
        failed:
          call void @drop_exception()
          br label %leave
        run:
          {call}
          br label %leave
        leave:
          %status = phi i64 [0, %run], [1, %failed]
          call ptr {set_handler}(ptr %before)
          call i32 {set_frame}({_thread_key()}, ptr null)
          ret i64 %status
        }}"""
