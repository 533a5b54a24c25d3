"""A function as blocks of operations on named values, the same for every version of Python."""

import enum
import types
from dataclasses import dataclass, field
from typing import NamedTuple

from vecconn.compiler.errors import Place

# A name for each entry of Python's stack. None stands for an entry that holds no value.
Stack = tuple[str | None, ...]


class Kind(enum.Enum):
    """What an operation does. `Interpreter` has a method `on_...` for each."""

    __hash__ = object.__hash__  # Enum's own is slow.

    CONSTANT = "constant"
    LOAD = "load"
    MOVE = "move"
    UNBIND = "unbind"
    GLOBAL = "load_global"
    IMPORT = "import_module"
    MAKE_CELL = "make_cell"
    LOAD_CELL = "load_cell"
    STORE_CELL = "store_cell"
    ATTRIBUTE = "attribute"
    SET_ATTRIBUTE = "set_attribute"
    BINARY = "binary"
    COMPARE = "compare"
    CALL = "call"
    CALL_SPREAD = "call_spread"
    ROUTINE = "routine"
    TUPLE = "build_tuple"
    LIST = "build_list"
    DICT = "build_dict"
    MERGE = "merge_dicts"
    PART = "part"
    FUNCTION = "make_function"
    UNSUPPORTED = "unsupported"
    # These end a block.
    JUMP = "jump"
    BRANCH = "branch"
    NEXT = "next_item"
    RETURN = "return_value"
    RAISE = "raise_error"
    START = "start_generator"
    YIELD = "yield_value"


class Edge(NamedTuple):
    """A way to the block at `offset`, which takes over these entries of the stack."""

    offset: int
    stack: Stack


@dataclass(eq=False, slots=True)
class Operation:
    """`targets = kind(arguments)`.

    Attributes:
        name: Of a global, an attribute, an operator or a library routine.
        keywords: The names of a call's last arguments.
        handler: Where an exception goes. The exception itself joins the stack.
        consumer: The operation of the same block that alone uses the result, if there is one.
    """

    kind: Kind
    targets: tuple[str, ...]
    arguments: tuple[str, ...]
    place: Place
    name: str = ""
    constant: object = None
    keywords: tuple[str, ...] = ()
    edges: tuple[Edge, ...] = ()
    handler: Edge | None = None
    consumer: "Operation | None" = None


@dataclass(eq=False)
class Block:
    stack: Stack
    operations: list[Operation] = field(default_factory=list)

    def edges(self) -> list[Edge]:
        handlers = [each.handler for each in self.operations if each.handler is not None]
        return [*handlers, *self.operations[-1].edges]


class Code(NamedTuple):
    """Blocks by their offset in the bytecode. The entry is 0."""

    source: types.CodeType
    blocks: dict[int, Block]
