"""Lets small arrays stay in registers even where a variable may be any one of several.

After `if fast: v = v / 2`, `v` points to one of two arrays, and LLVM would leave both in memory.
Here such a pointer becomes a number, and each access a branch on it to an array that LLVM can see.
"""

import collections
from collections.abc import Hashable

from vecconn.compiler import graphs, ir
from vecconn.compiler.optimise.pointers import Pointers, bits

MOST_ITEMS = 16
_MOST_ARRAYS = 12
# The positions of the pointers among the arguments of an access.
_ACCESSES = {ir.Load: (0,), ir.Store: (0,), ir.Clear: (0,), ir.Copy: (0, 2)}


def separate(pointers: Pointers, stack: int) -> None:
    """`stack` has the allocations that are on the stack."""
    neighbours: dict[Hashable, list[Hashable]] = collections.defaultdict(list)
    for node, targets in pointers.edges.items():
        for target in targets:
            neighbours[node].append(target)
            neighbours[target].append(node)
    numbered: dict[ir.Function, int] = collections.defaultdict(int)
    seen = 0
    for bit in bits(stack):
        if bit & seen:
            continue
        allocation = pointers.allocations[bit]
        web = graphs.postorder([allocation.instruction.result], neighbours.__getitem__)  # type: ignore[arg-type]
        sources = 0
        for node in web:
            sources |= pointers.sources[node]
        seen |= sources
        is_closed = not sources & ~stack and pointers.pinned.isdisjoint(web)
        if is_closed and _are_small_arrays(pointers, sources, allocation.function):
            numbered[allocation.function] |= sources
    for function, sources in numbered.items():
        _Rewriter(pointers, sources).run(function)


def _are_small_arrays(pointers: Pointers, sources: int, function: ir.Function) -> bool:
    for bit in bits(sources):
        instruction, owner, _ = pointers.allocations[bit]
        operation, (count,) = instruction.operation, instruction.arguments
        assert isinstance(operation, ir.Allocate)
        assert isinstance(count, ir.Literal)
        if owner is not function or not isinstance(operation.item, str) or count.bits > MOST_ITEMS:
            return False
    return 1 < sources.bit_count() <= _MOST_ARRAYS


class _Rewriter:
    def __init__(self, pointers: Pointers, sources: int) -> None:
        self.pointers, self.sources = pointers, sources
        self.numbers = {bit: ir.Literal("ptr", at) for at, bit in enumerate(bits(sources), 1)}
        self.arrays = {bit: ir.Variable("ptr") for bit in self.numbers}

    def run(self, function: ir.Function) -> None:
        allocations = []
        for bit, number in self.numbers.items():
            instruction = self.pointers.allocations[bit].instruction
            allocations.append(
                ir.Instruction(instruction.operation, self.arrays[bit], instruction.arguments)
            )
            instruction.operation, instruction.arguments = ir.Compute("same"), (number,)
        for block in function.blocks:
            instructions, final, block.instructions = block.instructions, block.exit, []
            for instruction in instructions:
                block = self.emit(block, instruction)
            block.exit = final
        function.blocks[0].instructions[:0] = allocations
        function.blocks = graphs.postorder(function.blocks[:1], ir.Block.successors)[::-1]

    def emit(self, block: ir.Block, instruction: ir.Instruction) -> ir.Block:
        """Returns the block in which to go on."""
        operation, result, arguments = (
            instruction.operation,
            instruction.result,
            instruction.arguments,
        )
        for position in _ACCESSES.get(type(operation), ()):
            pointer = arguments[position]
            options = list(bits(self.pointers.sources.get(pointer, 0) & self.sources))
            if not options:
                continue
            after = ir.Block(() if result is None else (result,))
            for bit in options:
                chosen = block
                if bit != options[-1]:
                    is_this = block.add(ir.Compute("icmp eq"), "i1", pointer, self.numbers[bit])
                    block.exit = branch = ir.Branch(is_this, ir.Block(), ir.Block())
                    chosen, block = branch.then, branch.otherwise
                value = result and ir.Variable(result.primitive)
                direct = (*arguments[:position], self.arrays[bit], *arguments[position + 1 :])
                last = self.emit(chosen, ir.Instruction(operation, value, direct))
                last.exit = ir.Jump(after, (value,) if value else ())
            return after
        block.instructions.append(instruction)
        return block
