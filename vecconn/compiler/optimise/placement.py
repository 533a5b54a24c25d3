"""Decides where objects live.

What the env's state can reach lives on the env's heap. An array that only one attribute reaches
lives in a column. What is small and dies in its function lives on the stack, where LLVM turns it
into registers. The rest lives in scratch memory, which the next env's step reuses.
"""

import collections
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from vecconn.compiler import graphs, ir
from vecconn.compiler.optimise import choices
from vecconn.compiler.optimise.pointers import CONSTANT, LENT, STATE, Pointers, Result, bits

_LARGEST_ON_STACK, _STACK_PER_FUNCTION = 4096, 65536


class Extent(NamedTuple):
    """The items of its memory that a small array covers. `tag` is that of its kind in a union."""

    tag: ir.Literal | None
    item: ir.Primitive
    start: int
    stop: int


class ArrayField(NamedTuple):
    """An attribute whose only memory is that of an array. `home` points to its column.

    With no `extents`, it is always a whole array of `size` such items. Otherwise it may be a view,
    or one of several kinds, which `tag` tells apart.
    """

    slot: ir.Slot
    home: ir.Slot
    item: ir.Primitive
    size: int
    extents: tuple[Extent, ...] = ()
    tag: ir.Slot | None = None


class Outside(NamedTuple):
    """What the code shares with Python and with later steps.

    Attributes:
        state: The layouts that state reaches. Its slots are `roots`.
        exposed: All layouts that Python reads or writes.
        lent: The slots with memory that is the env's only during a step.
    """

    state: Collection[Hashable] = ()
    exposed: Collection[Hashable] = ()
    roots: Collection[ir.Slot] = ()
    lent: Collection[ir.Slot] = ()


def _analyse(
    entries: Sequence[ir.Function], outside: Outside, local: Collection[ir.Slot] = ()
) -> Pointers:
    """Each function has its own `local` slots, which it sets before it reads them."""
    pointers = Pointers(entries, lambda slot, function: (slot, function) if slot in local else slot)
    for field in pointers.fields:
        if field.layout in outside.exposed:
            pointers.sources[field] |= STATE if field.layout in outside.state else CONSTANT
    for node, slot in pointers.slots.items():
        if slot in outside.roots:
            pointers.sources[node] |= STATE
        elif slot not in local:
            pointers.sources[node] |= LENT if slot in outside.lent else CONSTANT
    return pointers


def _kept(pointers: Pointers, outside: Outside) -> int:
    """The sources that state may refer to."""
    found = 0
    for node in (*outside.roots, *(f for f in pointers.fields if f.layout in outside.state)):
        found |= pointers.sources[node]
    return found


def unshared(
    entries: Sequence[ir.Function], outside: Outside, fields: Mapping[str, ArrayField]
) -> tuple[dict[str, ArrayField], bool]:
    """The fields whose arrays no other state can refer to; and whether lent memory can."""
    slots = {field.slot for field in fields.values()}
    others = outside._replace(roots=set(outside.roots) - slots)
    pointers = _analyse(entries, others)
    for slot in slots:
        pointers.new_source(slot)
    pointers.spread()
    elsewhere = _kept(pointers, others)
    reached = [pointers.sources[slot] & ~CONSTANT for slot in slots]
    counts = collections.Counter(bit for sources in reached for bit in bits(sources))
    shared = elsewhere | STATE | sum(bit for bit, count in counts.items() if count > 1)
    own = {n: f for n, f in fields.items() if not pointers.sources[f.slot] & shared & ~CONSTANT}
    return own, any(sources & LENT for sources in (elsewhere, *reached))


def slots_of(function: ir.Function, kind: type[ir.ReadSlot | ir.WriteSlot]) -> set[ir.Slot]:
    """Those that a function itself reads or writes."""
    operations = (instruction.operation for instruction in function.instructions())
    return {each.slot for each in operations if isinstance(each, kind)}


def all_slots(entry: ir.Function, kind: type = ir.ReadSlot | ir.WriteSlot) -> set[ir.Slot]:  # type: ignore[assignment]
    reached = graphs.postorder([entry], ir.Function.callees)
    return {slot for function in reached for slot in slots_of(function, kind)}


def bind_columns(entry: ir.Function, fields: Collection[ArrayField]) -> None:
    """Point the fields at their columns, and copy back an array that has taken a column's place."""
    used, assigned = all_slots(entry), all_slots(entry, ir.WriteSlot)
    start, returning, failing = ir.Block(), ir.Block(), ir.Block((ir.Variable(ir.STATUS),))
    for block in entry.blocks:
        if isinstance(block.exit, ir.Fail):
            block.exit = ir.Jump(failing, (block.exit.status,))
        elif isinstance(block.exit, ir.Return):
            block.exit = ir.Jump(returning)
    for field in fields:
        if field.slot not in used:
            continue
        first = home = start.add(ir.ReadSlot(field.home), "ptr")
        size = ir.literal("i64", field.size)
        if field.slot in assigned and not field.extents:
            if field.size <= choices.MOST_ITEMS:
                first = start.add(ir.Allocate(field.item), "ptr", size)
                start.do(ir.Copy(field.item), first, ir.ZERO, home, ir.ZERO, size)
            for end in (returning, failing):
                last = end.add(ir.ReadSlot(field.slot), "ptr")
                end.do(ir.Copy(field.item), home, ir.ZERO, last, ir.ZERO, size)
        start.do(ir.WriteSlot(field.slot), first)
    varying = [field for field in fields if field.extents and field.slot in assigned]
    start.exit = ir.Jump(entry.blocks[0])
    _copy_back(returning, varying).exit = ir.Return(())
    _copy_back(failing, varying).exit = ir.Fail(failing.parameters[0])
    entry.blocks = graphs.postorder([start], ir.Block.successors)[::-1]


def _copy_back(block: ir.Block, fields: Sequence[ArrayField]) -> ir.Block:
    """Returns the block in which to go on."""
    for field in fields:
        for tag, item, start, stop in field.extents:
            copying, onward = ir.Block(), ir.Block()
            block.exit, copying.exit = ir.Jump(copying), ir.Jump(onward)
            if field.tag is not None and tag is not None:
                held = block.add(ir.ReadSlot(field.tag), field.tag.primitive)
                skipping = ir.Block()
                skipping.exit = ir.Jump(onward)
                is_held = block.add(ir.Compute("icmp eq"), "i1", held, tag)
                block.exit = ir.Branch(is_held, copying, skipping)
            home, last = (
                copying.add(ir.ReadSlot(each), "ptr") for each in (field.home, field.slot)
            )
            # Item by item, so that LLVM can choose between two arrays' items in registers. Then
            # as bytes, since the column may have held items of another class.
            count = ir.literal("i64", stop - start)
            packed = copying.add(ir.Allocate(item), "ptr", count)
            for at in range(start, stop):
                number = copying.add(ir.Load(), item, last, ir.literal("i64", at))
                copying.do(ir.Store(), packed, ir.literal("i64", at - start), number)
            copying.do(ir.Copy(item), home, ir.literal("i64", start), packed, ir.ZERO, count)
            block = onward
    return block


def bytes_of(item: ir.Layout | ir.Primitive) -> int:
    return ir.BYTES[item] if isinstance(item, str) else 8 * item.shape().words


def place(entries: Sequence[ir.Function], outside: Outside, fields: Collection[ArrayField]) -> None:
    """Give every allocation its region."""
    shared = {
        slot
        for function in graphs.postorder(entries, ir.Function.callees)
        if function not in entries
        for slot in slots_of(function, ir.ReadSlot | ir.WriteSlot)  # type: ignore[arg-type]
    }
    pointers = _analyse(entries, outside, {field.slot for field in fields} - shared)
    pointers.spread()
    kept = _kept(pointers, outside)
    stack = _Stack(pointers, entries).choose(kept)
    for bit, allocation in pointers.allocations.items():
        operation = allocation.instruction.operation
        assert isinstance(operation, ir.Allocate)
        region = "heap" if bit & kept else "stack" if bit & stack else "scratch"
        allocation.instruction.operation = ir.Allocate(operation.item, region)  # type: ignore[arg-type]
    choices.separate(pointers, stack)


class _Stack:
    """An allocation can use one place in its function's frame, if it is dead when it is redone."""

    def __init__(self, pointers: Pointers, entries: Sequence[ir.Function]) -> None:
        self.pointers, self.entries = pointers, entries
        self.loops: dict[ir.Block, set[ir.Block]] = collections.defaultdict(set)
        for function in {each.function for each in pointers.allocations.values()}:
            bodies = graphs.find_loops(function.blocks[0], ir.Block.successors).bodies
            for header, body in bodies.items():
                for block in body:
                    self.loops[block].add(header)
        self.in_slots = 0
        for node in pointers.slots:
            self.in_slots |= pointers.sources[node]

    def choose(self, kept: int) -> int:
        chosen, room = 0, collections.defaultdict[ir.Function, int](lambda: _STACK_PER_FUNCTION)
        for bit, (instruction, function, block) in self.pointers.allocations.items():
            operation, (count,) = instruction.operation, instruction.arguments
            if bit & kept or not isinstance(count, ir.Literal) or function.too_deep is not None:
                continue
            assert isinstance(operation, ir.Allocate)
            size = count.bits * bytes_of(operation.item)
            if 0 <= size <= min(_LARGEST_ON_STACK, room[function]) and self.dies(
                bit, function, block
            ):
                chosen, room[function] = chosen | bit, room[function] - size
        holders = self.pointers.holders()
        while outlived := sum(b for b in bits(chosen) if not self.outlives(b, holders[b], chosen)):
            chosen ^= outlived
        return chosen

    def dies(self, bit: int, function: ir.Function, block: ir.Block) -> bool:
        if bit & self.in_slots and (function not in self.entries or self.loops[block]):
            return False
        results = [Result(function, position) for position in range(len(function.results))]
        carried = [parameter for header in self.loops[block] for parameter in header.parameters]
        return not any(self.pointers.sources[node] & bit for node in (*results, *carried))

    def outlives(self, bit: int, holders: int, chosen: int) -> bool:
        """Whether an object lasts as long as all that hold it."""
        _, function, block = self.pointers.allocations[bit]
        if function in self.entries and not self.loops[block]:
            return True
        if holders & ~chosen:
            return False
        others = (self.pointers.allocations[each] for each in bits(holders))
        return all(
            other.function is function and self.loops[other.block] >= self.loops[block]
            for other in others
        )
