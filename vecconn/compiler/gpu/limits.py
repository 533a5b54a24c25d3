"""What compiles for a processor, but not for a GPU."""

from collections.abc import Iterator, Sequence

from vecconn.compiler import graphs, ir
from vecconn.compiler.errors import Refusal
from vecconn.compiler.frontend.program import Program
from vecconn.compiler.gpu import distributions

_ON_THE_CPU = "or use vectorization_mode='compiled'."


def python_call_of(instruction: ir.Instruction) -> int | None:
    """The number of the call to Python that this is, if it is one."""
    if instruction.operation != ir.External(None):
        return None
    _, _, number, *_ = instruction.arguments
    assert isinstance(number, ir.Literal)
    return number.bits


def refusals(program: Program, rows: Sequence[ir.Function], python_reset: str) -> list[Refusal]:
    """For rows whose allocations have been placed."""
    if python_reset:
        cause = f"`reset` would have to run in Python, which a GPU cannot call.\n{python_reset}"
        return [Refusal(cause, f"Make `reset` compile, {_ON_THE_CPU}")]
    functions = graphs.postorder(rows, ir.Function.callees)
    return [refusal for function in functions for refusal in _refusals_in(program, function)]


def _refusals_in(program: Program, function: ir.Function) -> Iterator[Refusal]:
    if function.too_deep is not None:
        cause = "this is recursive, and a GPU's threads have no stack for that."
        yield Refusal(cause, f"Write a loop, {_ON_THE_CPU}", function.place)
    for instruction in function.instructions():
        match instruction.operation:
            case ir.Allocate(_, "heap", place):
                if not isinstance(instruction.arguments[0], ir.Literal):
                    cause = "this makes state whose size is not fixed, which a GPU cannot hold."
                    yield Refusal(cause, f"Keep it in an array of one shape, {_ON_THE_CPU}", place)
            case ir.External(None, place):
                number = python_call_of(instruction)
                assert number is not None
                # With no result, it prints, warns or raises. That fails only if it is reached.
                if program.python_calls[number].result.shape().words:
                    cause = "this runs in Python, which a GPU cannot call."
                    yield Refusal(cause, f"Write it another way, {_ON_THE_CPU}", place)
            case ir.External(str(name), place):
                if name.startswith("random_") and name not in distributions.BY_NAME:
                    cause = "this distribution is drawn by NumPy's own code, which a GPU lacks."
                    yield Refusal(cause, f"Draw from another, {_ON_THE_CPU}", place)
