"""Whether a step loop runs several envs an instruction, and what stops it if not."""

import re
from collections.abc import Sequence

from vecconn.compiler import graphs, ir
from vecconn.compiler.launcher.plan import STREAM_SLOT, Column
from vecconn.compiler.launcher.tiles import STAGED_ITEMS
from vecconn.compiler.mujoco import parts
from vecconn.compiler.optimise import placement

_SCALAR_ONLY = (
    r"@(?:llvm\.)?(pow|log2|log10|log1p|expm1|exp2|cbrt|erfc?|a?(?:sin|cos|tan)h|a(?:sin|cos))\b"
)


def _draws(step: ir.Function) -> bool:
    return ir.Slot(STREAM_SLOT, "ptr") in placement.all_slots(step)


def is_candidate(step: ir.Function, columns: Sequence[Column]) -> bool:
    """Whether all that a step changes is staged, so that a failed try at it can be undone."""
    used = {slot.name for slot in placement.all_slots(step)}
    large = (c for c in columns if c.name.startswith("self.") and c.size > STAGED_ITEMS)
    unstaged = (*large, *(c for c in columns if " tape " in c.name))
    if step.callees() or _draws(step) or any(c.slot in used for c in unstaged):
        return False
    if step.blocks[0] in step.doomed() or parts.ADDRESSES in used:
        return False
    operations = (instruction.operation for instruction in step.instructions())
    return all(each.region == "stack" for each in operations if isinstance(each, ir.Allocate))


def obstacle(step: ir.Function, optimised: str) -> str:
    """Why a step loop is not SIMD across envs; empty if it is."""
    loop = "".join(
        re.findall(r"^define [^\n]*@simd_tile\.loop.*?^}", optimised, re.DOTALL | re.MULTILINE)
    )
    if _stores_clocks(loop):
        return ""
    reached = graphs.postorder([step], ir.Function.callees)
    operations = [each.operation for function in reached for each in function.instructions()]
    if ir.Slot(parts.ADDRESSES, "ptr") in placement.all_slots(step):
        return "`step` runs MuJoCo, which takes one env at a time"
    if any(isinstance(each, ir.Allocate) and each.region != "stack" for each in operations):
        return "`step` makes objects that last, or lists or arrays whose size is not fixed"
    if step.blocks[0] in step.doomed():
        return "`step` always calls Python, for text or a rare NumPy function"
    if any(" tape " in slot.name for slot in placement.all_slots(step)):
        return "`step` returns an info that is not empty, or an observation that is no array"
    if _draws(step) or any("random" in slot.name for slot in placement.all_slots(step)):
        return "`step` draws random numbers, which takes 128-bit arithmetic"
    if scalar := re.search(_SCALAR_ONLY, loop):
        return f"`step` calls `{scalar[1]}`, which has no SIMD form"
    return (
        "LLVM finds no gain for this processor. That is usual where `step` has a loop of its own, "
        "or indexes an array with a value that differs by env"
    )


def _stores_clocks(loop: str) -> bool:
    """Only the loop over envs can store a vector of episode clocks."""
    clocks = re.findall(r"(%[\w.]+) = getelementptr[^\n]* %(?:steps|elapsed),", loop)
    stored = re.findall(
        r"store(?:\.\w+\.p0\(| )<(?:vscale x )?\d+ x i32>[^\n]*? ptr[^%\n]* (%[\w.]+)", loop
    )
    return not set(clocks).isdisjoint(stored)
