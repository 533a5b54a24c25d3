"""Keeps MuJoCo's profiler from reading the clock in compiled steps.

MuJoCo's Python bindings switch that profiler on for the whole process, and it takes up to a third
of a small model's step. This puts a clock in front of theirs, which stands still inside a guard.
"""

import ctypes
import functools

import mujoco

from vecconn.compiler.mujoco import calls
from vecconn.compiler.native import machine

# The addresses of the clocks that were made here.
_OURS: set[int] = set()


@functools.cache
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
    _OURS.add(code.address("clock"))
    return code.address("clock")


def stop_in_guards() -> None:
    """Once an `MjData` has been made, which is when the bindings set theirs. A user's stays."""
    clock = ctypes.c_void_p.in_dll(calls.library(), "mjcb_time")
    if clock.value and clock.value not in _OURS and mujoco.get_mjcb_time() is None:
        clock.value = _clock_before(clock.value)
