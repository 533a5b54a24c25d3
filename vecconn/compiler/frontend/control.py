"""Walks a function's blocks in order: merges paths, types loops, and unrolls those that need it."""

import abc
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import (
    RUN_AS_PYTHON,
    CompileError,
    NativeCallError,
    NativeCodeError,
    Refusal,
    RefusedError,
)
from vecconn.compiler.frontend.code import Edge, Kind, Operation, Stack
from vecconn.compiler.frontend.flow import Loop, flow_of
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.program import Program, Specialisation
from vecconn.compiler.frontend.types import (
    INT,
    NEVER,
    UNBOUND,
    UNKNOWN,
    Constant,
    Number,
    Struct,
    Type,
    loosened,
    tuple_items,
)
from vecconn.compiler.frontend.values import UnreachableError, Value, struct, variables
from vecconn.compiler.library import cursors, exceptions
from vecconn.core.objects import is_foreign

Variables = dict[str, Value]
_UNBOUND = Value(UNBOUND)
_LONGEST_UNROLLED = 32


class _Arrival(NamedTuple):
    block: ir.Block
    variables: Variables


def is_hidden(function: Specialisation) -> bool:
    """Whether its lines mean nothing to the user, as those that dataclasses generate do."""
    code = function.body.code
    is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
    return function.is_library or is_generated or is_foreign(function.body.outermost)


class Control(Frame):
    """Leaves the operations themselves to a subclass.

    Attributes:
        returns: Each block that returns, with its result.
    """

    operation: Operation

    def __init__(self, program: Program, specialisation: Specialisation) -> None:
        super().__init__(program, specialisation)
        self.flow = flow_of(specialisation.body.code)
        self.is_hidden = is_hidden(specialisation)
        self.variables: Variables = {}
        self.returns: list[tuple[ir.Block, Value]] = []
        self.can_fail = False
        self.place = None
        self._arrivals: dict[int, list[_Arrival]] = {}
        self._turns: tuple[int, ...] = ()
        self._carried: dict[Hashable, dict[str, Type]] = {}

    @abc.abstractmethod
    def execute(self, operation: Operation) -> None: ...

    def position(self) -> Hashable:
        return self.operation, self._turns

    def walk(self, entry: int) -> None:
        self._arrivals[entry] = [_Arrival(self.block, self.variables)]
        self._run_steps(self.flow.schedule(entry))

    def carried_by(self, edge: Edge, *extra: Value) -> Variables:
        """The live variables, under the names that they have after an edge."""
        names = self.flow.blocks[edge.offset].stack
        stack = [None if name is None else self.variables.get(name) for name in edge.stack]
        renamed = dict(zip(names, [*stack, *extra], strict=True))
        return {
            name: renamed.get(name) or self.variables.get(name, _UNBOUND)
            for name in self.flow.ordered_live[edge.offset]
        }

    def follow(self, edge: Edge, *extra: Value) -> None:
        arrival = _Arrival(self.block, self.carried_by(edge, *extra))
        self._arrivals.setdefault(edge.offset, []).append(arrival)

    def leave_with(self, status: ir.Atom) -> None:
        if self.place is not None:
            status = self._placed_status(status, self.program.place_bits(self.place))
        if self.operation.handler is None:
            self.block.exit, self.can_fail = ir.Fail(status), True
        else:
            caught = Struct(exceptions.Caught, [Number(np.int32)])
            self.follow(self.operation.handler, Value(caught, (status,)))

    def _placed_status(self, status: ir.Atom, bits: int) -> ir.Atom:
        """The innermost line of the user's is the one to show."""
        if isinstance(status, ir.Literal):
            return ir.placed(status, bits)
        return self.compute("place", ir.STATUS, status, ir.Literal(ir.STATUS, bits))

    def _run_steps(self, steps: list[int | Loop]) -> None:
        for step in steps:
            if isinstance(step, Loop):
                self._run_loop(step)
            elif self._enter(step):
                self._run_block(step)

    def _enter(self, offset: int) -> bool:
        arrivals = self._arrivals.pop(offset, [])
        if len(arrivals) == 1:
            self.block, self.variables = arrivals[0]
        elif arrivals:
            names = list(arrivals[0].variables)
            values = self.meet([(a.block, [a.variables[n] for n in names]) for a in arrivals])
            self.variables = dict(zip(names, values, strict=True))
        return bool(arrivals)

    def _run_block(self, offset: int) -> None:
        for operation in self.flow.blocks[offset].operations:
            self.operation = operation
            self.place = None if self.is_hidden else operation.place
            try:
                self.execute(operation)
            except UnreachableError:
                return
            except RefusedError as error:
                if self.is_hidden:
                    raise
                if isinstance(error, NativeCallError):
                    native = NativeCodeError(error.refusal)
                    native.passes(self.place, self.specialisation.body.outermost.__module__)
                    raise native from None
                self._go_on_after(error.refusal)
            except NativeCodeError as error:
                error.passes(self.place, self.specialisation.body.outermost.__module__)
                raise
            except CompileError:
                raise
            except Exception as error:
                error.add_note(f"While compiling\n{operation.place}")
                if self.is_hidden:
                    raise
                cause = "this does not compile, through a fault in vecconn. Please report it."
                raise CompileError.of([Refusal(cause, RUN_AS_PYTHON, self.place)]) from error

    def _go_on_after(self, refusal: Refusal) -> None:
        """Note a refusal, and look for more in the code that follows."""
        self.program.has_refused = True
        self.specialisation.refusals.append(refusal._replace(place=self.place))
        self.variables |= dict.fromkeys(self.operation.targets, Value(UNKNOWN))
        for edge in self.operation.edges:
            self.block = ir.Block()
            self.follow(edge)
        self.block = ir.Block()

    # Loops.

    def _run_loop(self, loop: Loop) -> None:
        outer, turn = self._turns, 0
        while self._enter(loop.header):
            self._turns = (*outer, turn)
            if not self._unrolls(loop):
                self._run_rolled(loop)
                break
            self._run_body(loop)
            turn += 1
        self._turns = outer

    def _run_body(self, loop: Loop) -> None:
        self._run_block(loop.header)
        self._run_steps(loop.body[1:])

    def _unrolls(self, loop: Loop) -> bool:
        """A loop over a tuple is unrolled if its items are best typed one by one."""
        first = self.flow.blocks[loop.header].operations[0]
        if first.kind is not Kind.NEXT:
            return False
        cursor = self.variables[first.arguments[0]]
        if isinstance(cursor.type, Struct) and cursor.type.head is cursors.UnrolledCursor:
            return isinstance(cursor.type.items[-1], Constant)
        if not isinstance(cursor.type, Struct) or cursor.type.head is not cursors.TupleCursor:
            return False
        items, position = cursor.items()
        types = tuple_items(items.type)
        if types is None or not isinstance(position.type, Constant):
            return False
        names = any(isinstance(each, Constant) and type(each.value) is str for each in types)
        unlike = len({loosened(each) for each in types}) > 1 or len(types) < 2
        if self.is_library or (len(types) <= _LONGEST_UNROLLED and (unlike or names)):
            return True
        moving = Value(INT, (self.atom(position),))
        self.variables[first.arguments[0]] = struct(cursors.TupleCursor, [items, moving])
        return False

    def _run_rolled(self, loop: Loop) -> None:
        """Type the body again and again, until what comes round fits what went in."""
        before, entering = self.block, self.variables
        carried = self._carried.setdefault((loop.header, self._turns), {})
        stack = self.flow.blocks[loop.header].stack
        for name, value in entering.items():
            if name in loop.assigned or name in stack[-1:]:
                start = loosened(value.type) if name in loop.assigned else value.type
                carried[name] = self.inference.join(carried.get(name, NEVER), start)
        arrivals = {offset: list(each) for offset, each in self._arrivals.items()}
        returns = list(self.returns)
        while True:
            changing = {name: Value(of, variables(of)) for name, of in carried.items()}
            header = ir.Block(tuple(a for each in changing.values() for a in each.atoms))  # type: ignore[misc]
            self.block, self.variables = header, entering | changing
            self._run_body(loop)
            back = self._arrivals.pop(loop.header, [])
            if not self._widen(carried, back, entering, stack):
                break
            self._arrivals = {offset: list(each) for offset, each in arrivals.items()}
            self.returns = list(returns)
        for block, values in [(before, entering), *back]:
            self.block = block
            atoms = [a for name, of in carried.items() for a in self.convert(values[name], of)]
            self.block.exit = ir.Jump(header, tuple(atoms))

    def _widen(
        self, carried: dict[str, Type], back: list[_Arrival], entering: Variables, stack: Stack
    ) -> bool:
        before = dict(carried)
        for arrival in back:
            # A generator that resumes in an inner loop comes round through the outer one.
            for name in entering.keys() & stack:
                if arrival.variables[name] is not entering[name]:
                    carried.setdefault(name, entering[name].type)
            for name in carried:
                carried[name] = self.inference.join(carried[name], arrival.variables[name].type)
        return carried != before
