"""Where each pointer may point.

Types say which field a load or a store touches, so this is reachability in a fixed graph whose
nodes are variables, fields, slots and results.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from vecconn.compiler import graphs, ir

# A set of sources is an integer with a bit for each. These come from outside the code.
CONSTANT, STATE, LENT = 1, 2, 4
OUTSIDE = CONSTANT | STATE | LENT


class Field(NamedTuple):
    layout: Hashable
    name: str
    leaf: int


class Result(NamedTuple):
    function: ir.Function
    position: int


class Allocation(NamedTuple):
    instruction: ir.Instruction
    function: ir.Function
    block: ir.Block


def bits(sources: int) -> Iterator[int]:
    while sources:
        lowest = sources & -sources
        yield lowest
        sources ^= lowest


def field_at(location: ir.Location) -> Field:
    return Field(location.layout.find(), location.field, location.leaf)


class Pointers:
    """The sources that reach each node.

    Args:
        slot_node: Names the node of a slot, as one function sees it.

    Attributes:
        allocations: By the bit that stands for each.
        pinned: The variables whose actual address matters.
    """

    def __init__(
        self, entries: Iterable[ir.Function], slot_node: Callable[[ir.Slot, ir.Function], Hashable]
    ) -> None:
        self.functions = graphs.postorder(entries, ir.Function.callees)
        self.sources: dict[Hashable, int] = collections.defaultdict(int)
        self.edges: dict[Hashable, list[Hashable]] = collections.defaultdict(list)
        self.allocations: dict[int, Allocation] = {}
        self.pinned: set[ir.Atom] = set()
        self.fields: set[Field] = set()
        self.slots: dict[Hashable, ir.Slot] = {}
        self._stores: list[tuple[ir.Atom, Hashable]] = []
        self._copies: list[tuple[ir.Atom, Hashable]] = []
        self._slot_node, self._next_bit = slot_node, LENT << 1
        for function in self.functions:
            for block in function.blocks:
                for instruction in block.instructions:
                    self._read(instruction, function, block)
                self._read_exit(block, function)

    def new_source(self, node: Hashable) -> int:
        bit, self._next_bit = self._next_bit, self._next_bit << 1
        self.sources[node] |= bit
        return bit

    def _flow(self, atom: ir.Atom, target: Hashable) -> None:
        if isinstance(atom, ir.Table | ir.Pooled):
            self.sources[target] |= CONSTANT
        elif isinstance(atom, ir.Variable) and atom.primitive == "ptr":
            self.edges[atom].append(target)

    def _slot(self, slot: ir.Slot, function: ir.Function) -> Hashable:
        node = self._slot_node(slot, function)
        self.slots[node] = slot
        return node

    def _read(self, instruction: ir.Instruction, function: ir.Function, block: ir.Block) -> None:
        result, arguments = instruction.result, instruction.arguments
        gives_pointer = result is not None and result.primitive == "ptr"
        match instruction.operation:
            case ir.Allocate():
                self.allocations[self.new_source(result)] = Allocation(instruction, function, block)
            case ir.Load(ir.Location() as location) if gives_pointer:
                self.fields.add(field_at(location))
                self.edges[field_at(location)].append(result)
            case ir.Store(ir.Location() as location) if arguments[2].primitive == "ptr":
                self.fields.add(field_at(location))
                self._flow(arguments[2], field_at(location))
                self._stores.append((arguments[0], arguments[2]))
            case ir.Copy(item) if not isinstance(item, str):
                self._copies.append((arguments[0], item.find()))
            case ir.ReadSlot(slot) if gives_pointer:
                self.edges[self._slot(slot, function)].append(result)
            case ir.WriteSlot(slot) if slot.primitive == "ptr":
                self._flow(arguments[0], self._slot(slot, function))
            case ir.Compute("select") if gives_pointer:
                self._flow(arguments[1], result)
                self._flow(arguments[2], result)
            case ir.Compute("ptrtoint") | ir.External():
                self.pinned.update(arguments)
            case _ if gives_pointer:
                self.sources[result] |= CONSTANT

    def _read_exit(self, block: ir.Block, function: ir.Function) -> None:
        pairs: Iterable[tuple[ir.Atom, Hashable]] = ()
        match block.exit:
            case ir.Jump(target, arguments):
                pairs = zip(arguments, target.parameters, strict=True)
            case ir.Call(callee, arguments, then):
                self.pinned.update(arguments)
                pairs = zip(arguments, callee.blocks[0].parameters, strict=True)
                for position, parameter in enumerate(then.parameters):
                    if parameter.primitive == "ptr":
                        self.edges[Result(callee, position)].append(parameter)
            case ir.Return(results):
                self.pinned.update(results)
                pairs = ((atom, Result(function, at)) for at, atom in enumerate(results))
        for atom, node in pairs:
            self._flow(atom, node)

    def spread(self) -> None:
        waiting = collections.deque(self.sources)
        while waiting:
            node = waiting.popleft()
            for target in self.edges.get(node, ()):
                if self.sources[node] & ~self.sources[target]:
                    self.sources[target] |= self.sources[node]
                    waiting.append(target)

    def holders(self) -> dict[int, int]:
        """For each allocation, the objects that it may be stored in."""
        held = [(target, self.sources[value]) for target, value in self._stores]
        for target, layout in self._copies:
            held += [(target, self.sources[each]) for each in self.fields if each.layout is layout]
        found: dict[int, int] = collections.defaultdict(int)
        for target, sources in held:
            for bit in bits(sources):
                found[bit] |= self.sources[target] or STATE
        return found
