"""From the rows that a processor's kernel was made of, to the same for a GPU."""

from collections.abc import Callable, Sequence

import numpy as np

from vecconn.compiler import graphs, ir
from vecconn.compiler.frontend import types
from vecconn.compiler.frontend.program import Program
from vecconn.compiler.frontend.values import constant
from vecconn.compiler.gpu import distributions, protocol, routines
from vecconn.compiler.gpu.grid import WANTED_PYTHON, Grid
from vecconn.compiler.gpu.limits import python_call_of
from vecconn.compiler.kernel import PYTHON_ERRORS, GpuCode, SharedTable
from vecconn.compiler.launcher import actions
from vecconn.compiler.launcher.plan import Column, Plan
from vecconn.compiler.library import exceptions
from vecconn.compiler.native import machine
from vecconn.compiler.native.module import Module
from vecconn.compiler.optimise.placement import bytes_of
from vecconn.compiler.solving import standalone

# A tape that is full cannot grow.
_NO_MEMORY = "define internal i64 @PyMem_RawRealloc(i64, i64) { ret i64 0 }"


def gpu_code(
    plan: Plan,
    program: Program,
    on_host: Module,
    columns: Sequence[Column],
    step: ir.Function,
    boundary: ir.Function,
) -> GpuCode:
    """This changes the rows, so they must have been written for the host already."""
    functions = graphs.postorder([step, boundary], ir.Function.callees)
    for function in functions:
        _remove_python_calls(program, function)
    module = Module(on_host.errors, exports_tables=True, can_grow=False)
    module.add(step)
    module.add(boundary)
    check = _add_routines(module, plan)
    heap_bytes, scratch_bytes = (_taken_from(each, functions) for each in ("heap", "scratch"))
    # Only threads that need memory of their own are fewer than the envs.
    collects, loops = heap_bytes > 0, heap_bytes + scratch_bytes > 0
    grid = Grid(module, plan, columns, check, step, boundary, collects, loops)
    grid.write()
    tables = [
        SharedTable(on_host.tables[table][1:], name[1:], len(table.items) * ir.BYTES[table.item])
        for table, name in module.tables.items()
        if table in on_host.tables
    ]
    return GpuCode(
        text=machine.simplified(module.text()),
        parameters=tuple(grid.parameters),
        tables=tuple(tables),
        heap_bytes=heap_bytes,
        scratch_bytes=scratch_bytes,
    )


def _remove_python_calls(program: Program, function: ir.Function) -> None:
    """An exception goes without its message. Any other call fails, and is reported."""
    for block in function.blocks:
        instructions, block.instructions = block.instructions, []
        for instruction in instructions:
            number = python_call_of(instruction)
            if number is None:
                block.instructions.append(instruction)
                continue
            assert isinstance(instruction.operation, ir.External)
            if program.python_calls[number].function is not exceptions.throw:
                place = instruction.operation.place
                status = protocol.NEEDS_PYTHON | (program.place_bits(place) if place else 0)
                block.do(ir.WriteSlot(WANTED_PYTHON), ir.Literal(ir.STATUS, status))
            error = ir.literal("i64", len(PYTHON_ERRORS)), ir.ZERO
            block.instructions.append(ir.Instruction(ir.Compute("add"), instruction.result, error))


def _add_routines(module: Module, plan: Plan) -> ir.Function:
    """Define all that the rows and the grid call. Returns the check of the actions."""
    layout = types.Constant(len(plan.agents)), constant(actions.action_leaves(plan)).type
    wanted: dict[str, tuple[Callable[..., object], Sequence[types.Type]]] = {
        "check_row": (routines.check_row, list(layout)),
        "take_changes": (routines.take_changes, [types.INT] * 3),
        "make_room": (routines.make_room, [types.INT] * 6),
    }
    for name in module.externals.keys() & distributions.BY_NAME.keys():
        function = distributions.BY_NAME[name]
        reals = [types.Number(np.float64)] * (function.__code__.co_argcount - 1)
        wanted[name] = function, [types.INT, *reals]
    compiled = standalone(wanted)
    for name, each in compiled.items():
        module.add(each)
        if name != "check_row":
            module.export(name, each)
    module.externals.clear()
    module.lines.append(_NO_MEMORY)
    return compiled["check_row"]


def _taken_from(region: str, functions: Sequence[ir.Function]) -> int:
    """The bytes that all allocations in a region take, with one item where the count varies."""
    total = 0
    for instruction in (each for function in functions for each in function.instructions()):
        operation = instruction.operation
        if isinstance(operation, ir.Allocate) and operation.region == region:
            (count,) = instruction.arguments
            items = count.bits if isinstance(count, ir.Literal) else 1
            total += items * bytes_of(operation.item) + 16  # A header, and rounding.
    return total
