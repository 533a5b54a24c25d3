"""Keeps MuJoCo's profiler from reading the clock in compiled steps.

MuJoCo's Python bindings switch that profiler on for the whole process, and it takes up to a third
of a small model's step. This puts a clock in front of theirs, which stands still inside a guard.
"""

import ctypes

import mujoco

from vecconn.compiler.mujoco import calls
from vecconn.compiler.native import machine

# By the address of a clock of the bindings, that of the one in front of it.
_OUR_CLOCKS: dict[int, int] = {}


def _clock_before(theirs: int) -> int:
    code = machine.Loaded(
        machine.compile_explicit(f"""
            define double @clock() {{
              %frame = {calls.guard_frame_text()}
              %is.outside = icmp eq ptr %frame, null
              br i1 %is.outside, label %outside, label %inside
            outside:
              %now = call double inttoptr (i64 {theirs} to ptr)()
              ret double %now
            inside:
              ret double 0.0
            }}""")
    )
    # MuJoCo may call it until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code.address("clock")


def stop_in_guards() -> None:
    """Put our clock in front of the bindings' one, but leave a clock that the user has set.

    Call it after an `MjData` has been made, since the bindings set their clock only then.
    """
    clock = ctypes.c_void_p.in_dll(calls.library(), "mjcb_time")
    current = clock.value
    if not current or current in _OUR_CLOCKS.values() or mujoco.get_mjcb_time() is not None:
        return
    if current not in _OUR_CLOCKS:
        _OUR_CLOCKS[current] = _clock_before(current)
    clock.value = _OUR_CLOCKS[current]
