"""What can be told about a function with no types: live variables, loops and captured variables."""

import dis
import functools
import types
from typing import NamedTuple

from vecconn.compiler import graphs
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend.bytecode import decode
from vecconn.compiler.frontend.code import Block, Edge, Kind

_RUN_AT_ONCE = ("<listcomp>", "<setcomp>", "<dictcomp>")


class Loop(NamedTuple):
    """`body` is in running order, and starts with the header."""

    header: int
    body: list["int | Loop"]
    assigned: set[str]


class Flow:
    """The blocks of a function, and the facts about them.

    Attributes:
        live: For each block, the variables that it or a later one may read.
        cells: The variables that change while an inner function can see them. Inner functions take
            all others by value.
    """

    def __init__(self, source: types.CodeType) -> None:
        self.source = source
        self.blocks = decode(source).blocks
        self._successors = {
            offset: list(dict.fromkeys(edge.offset for edge in block.edges()))[::-1]
            for offset, block in self.blocks.items()
        }
        self.cells = self._changing_captures() | set(source.co_freevars)
        self.live: dict[int, set[str]] = {offset: set() for offset in self.blocks}
        self._find_live()
        self.ordered_live = {offset: sorted(names) for offset, names in self.live.items()}
        self._schedules: dict[int, list[int | Loop]] = {}

    def live_on(self, edge: Edge) -> set[str]:
        """The variables that an edge must carry, under the names that they have before it."""
        renamed = dict(zip(self.blocks[edge.offset].stack, edge.stack, strict=False))
        return {renamed.get(name) or name for name in self.live[edge.offset]}

    def _find_live(self) -> None:
        changed = True
        while changed:
            changed = False
            for offset in sorted(self.blocks, reverse=True):
                live = self._live_into(self.blocks[offset])
                if live != self.live[offset]:
                    self.live[offset], changed = live, True

    def _live_into(self, block: Block) -> set[str]:
        live: set[str] = set()
        for operation in reversed(block.operations):
            for edge in operation.edges:
                live |= self.live_on(edge)
            live.difference_update(operation.targets)
            by_value = operation.kind is Kind.STORE_CELL and operation.name not in self.cells
            live.update(operation.arguments[1:] if by_value else operation.arguments)
            if operation.handler is not None:
                caught = self.blocks[operation.handler.offset].stack[-1]
                live |= self.live_on(operation.handler) - {caught}
        return live

    def _changing_captures(self) -> set[str]:
        changing: set[str] = set()
        for offset, block in self.blocks.items():
            for index, operation in enumerate(block.operations):
                inner = operation.constant
                if operation.kind is not Kind.FUNCTION or not isinstance(inner, types.CodeType):
                    continue
                assigned = _assigned_free_variables(inner)
                if inner.co_name not in _RUN_AT_ONCE or _inner_code(inner):
                    later = block.operations[index:]
                    for each in graphs.postorder(
                        self._successors[offset], self._successors.__getitem__
                    ):
                        later += self.blocks[each].operations
                    assigned |= {each.name for each in later if each.kind is Kind.STORE_CELL}
                changing |= assigned & set(inner.co_freevars)
        return changing

    def schedule(self, entry: int) -> list[int | Loop]:
        """The blocks that an entry reaches, each after all that lead to it, with loops nested."""
        if entry not in self._schedules:
            loops = graphs.find_loops(entry, self._successors.__getitem__)
            if any(entry in body and header != entry for header, body in loops.bodies.items()):
                raise RefusedError(
                    "this generator's loops are too tangled to compile.",
                    "Collect the items in a list, and return that.",
                )
            self._schedules[entry] = self._nest(entry, loops.order, loops.bodies)
        return self._schedules[entry]

    def _ways_out(self, entry: int, header: int) -> set[int]:
        """The blocks that only the body of a `for` leads to. If it is unrolled, so are they."""
        first = self.blocks[header].operations[0]
        if first.kind is not Kind.NEXT:
            return set()
        body = first.edges[0].offset

        def around(offset: int) -> list[int]:
            return [each for each in self._successors[offset] if (offset, each) != (header, body)]

        return set(graphs.postorder([body], around)) - set(graphs.postorder([entry], around))

    def _nest(self, entry: int, order: list[int], bodies: dict[int, set[int]]) -> list[int | Loop]:
        steps: list[int | Loop] = []
        taken: set[int] = set()
        for offset in order:
            if offset in taken:
                continue
            if offset not in bodies:
                steps.append(offset)
                continue
            body = bodies[offset]
            taken |= (extent := body | self._ways_out(entry, offset))
            inner = [each for each in order if each in extent and each != offset]
            operations = [operation for each in body for operation in self.blocks[each].operations]
            assigned = {name for operation in operations for name in operation.targets}
            steps.append(Loop(offset, [offset, *self._nest(entry, inner, bodies)], assigned))
        return steps


def _inner_code(code: types.CodeType) -> list[types.CodeType]:
    return [each for each in code.co_consts if isinstance(each, types.CodeType)]


def _assigned_free_variables(code: types.CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    for inner in _inner_code(code):
        names |= _assigned_free_variables(inner)
    return names & set(code.co_freevars)


@functools.lru_cache(4096)
def _flow(source: types.CodeType, filename: str) -> Flow:
    return Flow(source)


def flow_of(source: types.CodeType) -> Flow:
    # Code objects from different files may be equal.
    return _flow(source, source.co_filename)
