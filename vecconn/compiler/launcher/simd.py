"""Whether a step loop runs several envs an instruction, and what stops it if not."""

import re

from vecconn.compiler import graphs, ir
from vecconn.compiler.launcher.plan import STREAM_SLOT
from vecconn.compiler.native.module import HEAP, SCRATCH, Module
from vecconn.compiler.optimise import placement

_SCALAR_ONLY = (
    r"@(?:llvm\.)?(pow|log2|log10|log1p|expm1|exp2|cbrt|erfc?|a?(?:sin|cos|tan)h|a(?:sin|cos))\b"
)


def _operations(entry: ir.Function) -> list[ir.Operation]:
    reached = graphs.postorder([entry], ir.Function.callees)
    return [each.operation for function in reached for each in function.instructions()]


def allocates(step: ir.Function) -> bool:
    return any(isinstance(o, ir.Allocate) and o.region != "stack" for o in _operations(step))


def draws(step: ir.Function) -> bool:
    return ir.Slot(STREAM_SLOT, "ptr") in placement.all_slots(step)


def obstacle(step: ir.Function, module: Module, optimised: str) -> str:
    """Why a step loop is not SIMD across envs; empty if it is."""
    (loop,) = re.findall(
        r"^define [^\n]*@step_tile\.loop.*?^}", optimised, re.DOTALL | re.MULTILINE
    )
    if _stores_clocks(loop):
        return ""
    used = set(module.slots_used(step))
    if ir.Slot("python", "i64") in used:
        return "`step` calls Python, to format text or for a part of NumPy that is not compiled"
    if used & {HEAP, SCRATCH}:
        return "`step` makes objects that last, or lists or arrays whose size is not fixed"
    if draws(step):
        return "`step` draws random numbers, which takes 128-bit arithmetic"
    if scalar := re.search(_SCALAR_ONLY, loop):
        return f"`step` calls `{scalar[1]}`, which has no SIMD form"
    return "`step` has a loop of its own, or indexes an array with a value that differs by env"


def _stores_clocks(loop: str) -> bool:
    """Only the loop over envs can store a vector of episode clocks."""
    clocks = re.findall(r"(%[\w.]+) = getelementptr[^\n]* %(?:steps|elapsed),", loop)
    stored = re.findall(r"store(?:\.\w+\.p0\(| )<\d+ x i32>[^\n]*? ptr[^%\n]* (%[\w.]+)", loop)
    return not set(clocks).isdisjoint(stored)
