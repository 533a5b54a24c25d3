"""Which attributes an object is sure to have by the time that any other code sees it."""

import dataclasses
import types
from typing import NamedTuple

from vecconn.compiler import graphs
from vecconn.compiler.frontend.code import Block, Kind, Operation
from vecconn.compiler.frontend.flow import flow_of
from vecconn.compiler.world import World

Names = frozenset[str]


class _Outcome(NamedTuple):
    """`leaks` says whether other code may have seen `self`, so that later assignments are late."""

    assigned: Names
    leaks: bool


def assigned_by_init(world: World, cls: type) -> Names:
    """The attributes that `__init__` assigns on every path, before it lets go of `self`."""
    return _outcome(world, cls, 0).assigned


def _outcome(world: World, cls: type, first: int) -> _Outcome:
    init = world.class_attribute(cls, "__init__", first)
    if not isinstance(init, types.FunctionType) or not init.__code__.co_argcount:
        return _Outcome(Names(), False)
    owner = next(base for base in cls.__mro__[first:] if "__init__" in vars(base))
    if dataclasses.is_dataclass(owner) and init.__code__.co_filename == "<string>":
        names = Names(field.name for field in dataclasses.fields(owner) if field.init)
        frozen = owner.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if frozen or all(_is_stored_plainly(world, cls, name) for name in names):
            return _Outcome(names, True)
        return _Outcome(Names(), True)
    return _Walk(world, cls, cls.__mro__.index(owner) + 1, init.__code__).run()


def _is_stored_plainly(world: World, cls: type, name: str) -> bool:
    found = world.class_attribute(cls, name)
    intercepted = hasattr(found, "__set__") and not isinstance(found, types.MemberDescriptorType)
    return not intercepted and world.class_attribute(cls, "__setattr__") is object.__setattr__


class _Walk:
    """Follows one `__init__`. A path ends where other code may see `self`."""

    def __init__(self, world: World, cls: type, parent: int, code: types.CodeType) -> None:
        self.world, self.cls, self.parent, self.code = world, cls, parent, code
        self.receiver = code.co_varnames[0]
        self.endings: list[_Outcome] = []

    def run(self) -> _Outcome:
        blocks = flow_of(self.code).blocks
        entering = {0: Names()}
        order = graphs.postorder([0], lambda at: [edge.offset for edge in blocks[at].edges()])
        for offset in reversed(order):
            if offset not in entering:
                continue
            block = blocks[offset]
            onward = [(each.handler, entering[offset]) for each in block.operations if each.handler]
            assigned = self.through(block, entering[offset])
            if assigned is not None:
                onward += [(edge, assigned) for edge in block.operations[-1].edges]
            for edge, names in onward:
                entering[edge.offset] = names & entering.get(edge.offset, names)
        assigned = Names.intersection(*(each.assigned for each in self.endings or [_NOTHING]))
        return _Outcome(assigned, any(each.leaks for each in self.endings))

    def through(self, block: Block, assigned: Names) -> Names | None:
        """What is assigned at the end of a block. None if the path ends inside it."""
        loads = [each for each in block.operations if self.receiver in each.arguments]
        # A use takes effect where its consumer runs. For `super().__init__()`, that is the call.
        uses = {_parent_call(each) or each.consumer or each: each for each in loads}
        for operation in block.operations:
            outcome = _Outcome(assigned, self.receiver in operation.targets)
            if operation in uses and operation.kind is not Kind.MAKE_CELL:
                outcome = self.use(operation, uses[operation], assigned)
            if outcome.leaks or operation.kind is Kind.RETURN:
                self.endings.append(outcome)
                return None
            assigned = outcome.assigned
        return assigned

    def use(self, operation: Operation, load: Operation, assigned: Names) -> _Outcome:
        if operation is _parent_call(load):
            inherited = _outcome(self.world, self.cls, self.parent)
            return _Outcome(assigned | inherited.assigned, inherited.leaks)
        if operation.kind is Kind.ATTRIBUTE:
            return _Outcome(assigned, operation.name not in assigned)
        stores = operation.kind is Kind.SET_ATTRIBUTE and operation.arguments[0] in load.targets
        if stores and _is_stored_plainly(self.world, self.cls, operation.name):
            return _Outcome(assigned | {operation.name}, False)
        return _Outcome(assigned, True)


_NOTHING = _Outcome(Names(), False)


def _parent_call(load: Operation) -> Operation | None:
    """The call in `super().__init__(...)`, if this load of `self` is for that `super`."""
    call = load.consumer
    if call is None or call.kind is not Kind.CALL or call.name != "super":
        return None
    attribute = call.consumer
    if attribute is None or attribute.kind is not Kind.ATTRIBUTE or attribute.name != "__init__":
        return None
    return attribute.consumer
