"""The copy of a step that is to be SIMD, which has only the paths that usually run.

Each way out of a step costs a vector loop a blend of all its state. So a step that fails a check of
its arithmetic goes on to its end, and only notes that. One that would raise, call Python, or go
round a `while` on floats again gives up at once. Either way its state is thrown away, and the
exact copy of the step is run for that env.
"""

from vecconn.compiler import graphs, ir
from vecconn.compiler.optimise.inlining import Inliner, remove_dead_code

FAILED = ir.Slot("failed", "i1")
TENTATIVE = "tentative step"
_GIVE_UP = ir.Fail(ir.Literal(ir.STATUS, 1))


def tentative_copy(exact: ir.Function) -> ir.Function:
    step = Inliner([exact]).copy(exact)
    step.name = TENTATIVE
    for block in step.blocks:
        if any(each.operation == ir.External(None) for each in block.instructions):
            block.exit = _GIVE_UP
    _cut_loops_on_floats(step)
    doomed = step.doomed()
    for block in doomed:
        block.instructions, block.exit = [], _GIVE_UP
    for block in step.blocks:
        branch = block.exit
        if not isinstance(branch, ir.Branch) or not branch.is_guard:
            continue
        if (branch.then in doomed) == (branch.otherwise in doomed):
            continue
        fails, onward = branch.condition, branch.otherwise
        if branch.otherwise in doomed:
            fails, onward = block.add(ir.Compute("xor"), "i1", fails, ir.TRUE), branch.then
        before = block.add(ir.ReadSlot(FAILED), "i1")
        block.do(ir.WriteSlot(FAILED), block.add(ir.Compute("or"), "i1", before, fails))
        block.exit = ir.Jump(onward)
    step.blocks = graphs.postorder(step.blocks[:1], ir.Block.successors)[::-1]
    remove_dead_code(step)
    return step


def _cut_loops_on_floats(step: ir.Function) -> None:
    """Such a loop, as in wrapping an angle, mostly runs once or not at all."""
    position = {block: number for number, block in enumerate(step.blocks)}
    compared = {
        each.result
        for each in step.instructions()
        if isinstance(each.operation, ir.Compute) and each.operation.name.startswith("fcmp")
    }
    for block in step.blocks:
        if isinstance(block.exit, ir.Branch) and block.exit.condition in compared:
            for way in block.successors():
                if isinstance(way.exit, ir.Jump) and position[way.exit.target] <= position[block]:
                    way.exit = _GIVE_UP
