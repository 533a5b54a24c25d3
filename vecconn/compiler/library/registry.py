"""How the library tells the front end what it stands in for."""

import types
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, dataclass_transform

from vecconn.core.objects import is_foreign

# A user's own value. A routine gets one kind at a time, so `isinstance` on it is decided early.
Value = Any
# A user's value that a routine only keeps or passes on. It may be of several kinds at once.
Item = Annotated[Any, "of any kinds"]
Function = TypeVar("Function", bound=Callable[..., object])
Class = TypeVar("Class", bound=type)


class StructClass(NamedTuple):
    """`distinct` has the positions of the fields whose kinds keep two such structs apart."""

    fields: tuple[str, ...]
    distinct: tuple[int, ...]


# By the `id` of a function or class of Python's or NumPy's, the routine that is compiled for it.
RULES: dict[int, Callable[..., object]] = {}
# By real class, the class whose methods are compiled for it; then the same for fixed containers.
MODELS: dict[type, type] = {}
FIXED_MODELS: dict[type, type] = {}
STANDS_FOR: dict[type, type] = {}
STRUCTS: dict[object, StructClass] = {}
OUTLINED: set[types.CodeType] = set()
UNCHECKED: set[types.CodeType] = set()
GUARDS: set[types.CodeType] = set()
_KEPT_ALIVE: list[object] = []


# The modules of Python's whose functions are plain enough to need no rules.
_AS_WRITTEN = {"random", "collections.abc", "_collections_abc"}


def compiles_as_written(function: types.FunctionType) -> bool:
    return function.__module__ in _AS_WRITTEN or not is_foreign(function)


class Memory:
    """Plain numbers of one class. Indexing is not checked."""

    def __getitem__(self, index: int) -> Value: ...

    def __setitem__(self, index: int, number: Value) -> None: ...


class Buffer:
    """Room for values of any type. Indexing is not checked."""

    def __getitem__(self, index: int) -> Item: ...

    def __setitem__(self, index: int, item: Item) -> None: ...


def implements(*originals: object) -> Callable[[Function], Function]:
    """Compile this routine wherever code calls one of these."""

    def register(routine: Function) -> Function:
        _KEPT_ALIVE.extend(originals)
        RULES.update({id(original): routine for original in originals})
        return routine

    return register


def models(*originals: type, fixed: bool = False) -> Callable[[Class], Class]:
    """Compile this class's methods for those of real ones. Its fields are hidden from users."""

    def register(model: Class) -> Class:
        (FIXED_MODELS if fixed else MODELS).update(dict.fromkeys(originals, model))
        STANDS_FOR[model] = originals[0]
        return model

    return register


@dataclass_transform(frozen_default=True, eq_default=False)
def struct(*distinct: str) -> Callable[[Class], Class]:
    """Make a class one whose instances are values in registers, with its annotations as fields.

    Instances that differ in the kinds of the `distinct` fields are typed apart.
    """

    def register(cls: Class) -> Class:
        fields = tuple(cls.__annotations__)
        STRUCTS[cls] = StructClass(fields, tuple(map(fields.index, distinct)))
        return cls

    return register


def outlined(routine: Function) -> Function:
    """Keep one copy of a routine that is long or seldom run."""
    OUTLINED.add(routine.__code__)
    return routine


def _with_inner(routine: Callable[..., object]) -> list[types.CodeType]:
    found = [routine.__code__]
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return found


def unchecked(routine: Function) -> Function:
    """Leave out the overflow checks on a routine's own `+`, `-` and `*` of sizes and indices."""
    UNCHECKED.update(_with_inner(routine))
    return routine


def guards(routine: Function) -> Function:
    """Say that going past a routine's `raise` would give a wrong number, and do no other harm."""
    GUARDS.update(_with_inner(routine))
    return routine
