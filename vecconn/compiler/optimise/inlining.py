"""Copies functions with their small callees in place, folding what that makes constant.

LLVM inlines too, but only what is inlined here can keep the objects that it returns on the stack.
"""

import collections
from collections.abc import Iterable

from vecconn.compiler import graphs, ir

_SMALL, _MAKER = 40, 1200
Atoms = tuple[ir.Atom, ...]
# A block that is still open, and the values that it passes on.
Arrival = tuple[ir.Block, Atoms]


def _own_size(function: ir.Function) -> int:
    return sum(len(block.instructions) + 1 for block in function.blocks)


def full_size(function: ir.Function) -> int:
    """The number of instructions if every call were inlined."""
    sizes: dict[ir.Function, int] = {}
    for each in graphs.postorder([function], ir.Function.callees):
        inlined = (callee for callee in each.callees() if not callee.outlined)
        sizes[each] = _own_size(each) + sum(sizes.get(callee, 0) for callee in inlined)
    return sizes[function]


class Inliner:
    def __init__(self, entries: Iterable[ir.Function]) -> None:
        order = graphs.postorder(entries, ir.Function.callees)
        callees = {function: function.callees() for function in order}
        calls = collections.Counter(callee for each in order for callee in callees[each])
        sizes: dict[ir.Function, int] = {}
        makers: set[ir.Function] = set()
        self._inlined: set[ir.Function] = set()
        self._copies: dict[ir.Function, ir.Function] = {}
        for function in order:
            inside = [callee for callee in callees[function] if callee in self._inlined]
            sizes[function] = size = _own_size(function) + sum(sizes[each] for each in inside)
            allocates = any(isinstance(i.operation, ir.Allocate) for i in function.instructions())
            if "ptr" in function.results and (allocates or not makers.isdisjoint(inside)):
                makers.add(function)
            pays = size <= (_MAKER if function in makers else _SMALL) or calls[function] == 1
            if pays and _can_inline(function):
                self._inlined.add(function)

    def copy(self, function: ir.Function, whole: bool = False) -> ir.Function:
        """With `whole`, every call that can be is inlined."""
        if function not in self._copies:
            made = ir.Function(function.name, [], function.results, function.outlined)
            self._copies[function], made.too_deep = made, function.too_deep
            parameters = function.blocks[0].parameters
            entry = ir.Block(tuple(ir.Variable(each.primitive) for each in parameters))
            returns, failures = _Expansion(self, function, whole).run(entry, entry.parameters)
            for block, results in returns:
                block.exit = ir.Return(results)
            for block, (status,) in failures:
                block.exit = ir.Fail(status)
            made.blocks = graphs.postorder([entry], ir.Block.successors)[::-1]
            remove_dead_code(made)
        return self._copies[function]

    def inlines(self, callee: ir.Function, whole: bool) -> bool:
        return _can_inline(callee) if whole else callee in self._inlined


def _can_inline(function: ir.Function) -> bool:
    return not function.outlined and function.too_deep is None


class _Expansion:
    """One copy of one function's body."""

    def __init__(self, inliner: Inliner, function: ir.Function, whole: bool) -> None:
        self.inliner, self.function, self.whole = inliner, function, whole
        self.atoms: dict[ir.Atom, ir.Atom] = {}
        self.arrivals: dict[ir.Block, list[Arrival]] = collections.defaultdict(list)
        self.returns: list[Arrival] = []
        self.failures: list[Arrival] = []

    def run(self, start: ir.Block, arguments: Atoms) -> tuple[list[Arrival], list[Arrival]]:
        blocks = self.function.blocks
        self.arrivals[blocks[0]].append((start, arguments))
        seen: set[ir.Block] = set()
        headers: set[ir.Block] = set()
        for block in blocks:
            seen.add(block)
            headers.update(each for each in block.successors() if each in seen)
        copies = {}
        for block in blocks:
            arrivals = self.arrivals.pop(block, None)
            if arrivals:
                copies[block] = copy = self.enter(block, arrivals, block in headers)
                self.fill(block, copy)
        for header, arrivals in self.arrivals.items():
            for block, passed in arrivals:
                block.exit = ir.Jump(copies[header], passed)
        return self.returns, self.failures

    def enter(self, block: ir.Block, arrivals: list[Arrival], is_header: bool) -> ir.Block:
        if len(arrivals) == 1 and not is_header:
            copy, passed = arrivals[0]
            self.atoms.update(zip(block.parameters, passed, strict=True))
            return copy
        varying = []
        for position, parameter in enumerate(block.parameters):
            options = {passed[position] for _, passed in arrivals}
            if len(options) == 1 and not is_header:
                self.atoms[parameter] = options.pop()
            else:
                varying.append(position)
        copy = ir.Block(tuple(ir.Variable(block.parameters[at].primitive) for at in varying))
        self.atoms.update(
            zip([block.parameters[at] for at in varying], copy.parameters, strict=True)
        )
        for source, passed in arrivals:
            source.exit = ir.Jump(copy, tuple(passed[at] for at in varying))
        return copy

    def renamed(self, atoms: Atoms) -> Atoms:
        return tuple([self.atoms[a] if type(a) is ir.Variable else a for a in atoms])

    def fill(self, block: ir.Block, copy: ir.Block) -> None:
        for instruction in block.instructions:
            operation, arguments = instruction.operation, self.renamed(instruction.arguments)
            if isinstance(operation, ir.AddressOf):
                operation = ir.AddressOf(self.inliner.copy(operation.function))
            if instruction.result is None:
                copy.do(operation, *arguments)
                continue
            folded = _folded(operation, arguments)
            primitive = instruction.result.primitive
            self.atoms[instruction.result] = folded or copy.add(operation, primitive, *arguments)
        match block.exit:
            case ir.Jump(target, arguments):
                self.arrivals[target].append((copy, self.renamed(arguments)))
            case ir.Branch() as branch:
                self.branch(branch, copy)
            case ir.Call() as call:
                self.call(call, copy)
            case ir.Return(results):
                self.returns.append((copy, self.renamed(results)))
            case ir.Fail(status):
                self.failures.append((copy, self.renamed((status,))))

    def branch(self, branch: ir.Branch, copy: ir.Block) -> None:
        (condition,) = self.renamed((branch.condition,))
        if isinstance(condition, ir.Literal):
            self.arrivals[branch.then if condition.bits else branch.otherwise].append((copy, ()))
            return
        copy.exit = made = ir.Branch(condition, ir.Block(), ir.Block(), branch.is_guard)
        self.arrivals[branch.then].append((made.then, ()))
        self.arrivals[branch.otherwise].append((made.otherwise, ()))

    def call(self, call: ir.Call, copy: ir.Block) -> None:
        arguments = self.renamed(call.arguments)
        if self.inliner.inlines(call.function, self.whole):
            returns, failures = _Expansion(self.inliner, call.function, self.whole).run(
                copy, arguments
            )
        else:
            then = ir.Block(tuple(map(ir.Variable, call.function.results)))
            failed = call.failed and ir.Block((ir.Variable(ir.STATUS),))
            copy.exit = ir.Call(self.inliner.copy(call.function), arguments, then, failed)
            returns = [(then, then.parameters)]
            failures = [(failed, failed.parameters)] if failed else []
        self.arrivals[call.then] += returns
        if call.failed is not None:
            self.arrivals[call.failed] += failures


def _folded(operation: ir.Operation, arguments: Atoms) -> ir.Atom | None:
    """The few folds that decide branches. LLVM does the rest."""
    if not isinstance(operation, ir.Compute) or not isinstance(first := arguments[0], ir.Literal):
        return None
    if operation.name == "select":
        return arguments[1] if first.bits else arguments[2]
    if not isinstance(second := arguments[-1], ir.Literal):
        return None
    if operation.name == "icmp eq":
        return ir.TRUE if first.bits == second.bits else ir.FALSE
    if operation.name == "place":
        return ir.placed(first, second.bits)
    return None


def exit_arguments(block: ir.Block) -> Atoms:
    match block.exit:
        case ir.Jump(_, arguments) | ir.Call(_, arguments) | ir.Return(arguments):
            return arguments
        case ir.Branch(condition) | ir.Fail(condition):
            return (condition,)
    return ()


def remove_dead_code(function: ir.Function) -> None:
    """Drop the values that nothing uses, so that no pointer seems to live longer than it does."""
    needs: dict[ir.Atom, list[ir.Atom]] = collections.defaultdict(list)
    roots: list[ir.Atom] = []
    merges = set()
    for block in function.blocks:
        for instruction in block.instructions:
            is_pure = isinstance(instruction.operation, ir.Compute | ir.Load | ir.ReadSlot)
            if instruction.result is not None and is_pure:
                needs[instruction.result] += instruction.arguments
            else:
                roots += instruction.arguments
                roots += [instruction.result] if instruction.result else []
        if isinstance(block.exit, ir.Jump):
            merges.add(block.exit.target)
            for parameter, atom in zip(
                block.exit.target.parameters, block.exit.arguments, strict=True
            ):
                needs[parameter].append(atom)
        else:
            roots += exit_arguments(block)
    live: set[ir.Atom] = set()
    while roots:
        atom = roots.pop()
        if type(atom) is ir.Variable and atom not in live:
            live.add(atom)
            roots += needs.get(atom, ())
    for block in function.blocks:
        block.instructions = [i for i in block.instructions if i.result is None or i.result in live]
        if isinstance(block.exit, ir.Jump):
            pairs = zip(block.exit.target.parameters, block.exit.arguments, strict=True)
            block.exit = ir.Jump(block.exit.target, tuple(a for p, a in pairs if p in live))
    for block in merges:
        block.parameters = tuple(each for each in block.parameters if each in live)
