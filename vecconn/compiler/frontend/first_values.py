"""Which attributes `reset` is sure to assign before any code reads them.

What `__init__` left in those, often None, is then no part of their types.
"""

from collections.abc import Mapping
from typing import NamedTuple

from vecconn.compiler import graphs, ir
from vecconn.compiler.frontend.program import Specialisation

Names = frozenset[str]


class Effect(NamedTuple):
    """What a function may read before it assigns it, and what it has assigned when it returns.

    `assigned` is None if it never returns.
    """

    read: Names = Names()
    assigned: Names | None = Names()


def effect_of(entry: Specialisation) -> Effect:
    reached = graphs.postorder([entry], lambda each: each.callees)
    effects: dict[ir.Function, Effect] = {}
    while True:  # More than twice only with recursion.
        before = dict(effects)
        for each in reached:
            effects[each.function] = _effect(each, effects)
        if effects == before:
            return effects[entry.function]


def _effect(function: Specialisation, known: Mapping[ir.Function, Effect]) -> Effect:
    blocks = function.function.blocks
    if not blocks:  # It was refused.
        return Effect()
    entering = {blocks[0]: Names()}
    read: set[str] = set()
    returning: list[Names] = []
    # A block comes after all that lead to it, but for the ends of loops, which only assign more.
    for block in blocks:
        if block not in entering:
            continue
        assigned = entering[block]
        for name, is_assignment in function.accesses.get(block, ()):
            if is_assignment:
                assigned |= {name}
            elif name not in assigned:
                read.add(name)
        onward = dict.fromkeys(block.successors(), assigned)
        if isinstance(block.exit, ir.Return):
            returning.append(assigned)
        elif isinstance(block.exit, ir.Call):
            called = known.get(block.exit.function, Effect())
            read |= called.read - assigned
            if called.assigned is None:
                del onward[block.exit.then]
            else:
                onward[block.exit.then] = assigned | called.assigned
        for successor, names in onward.items():
            entering[successor] = names & entering.get(successor, names)
    return Effect(Names(read), Names.intersection(*returning) if returning else None)
