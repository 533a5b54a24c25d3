"""The intermediate representation: typed machine values in SSA form, with block parameters.

Python's values are gone by this stage. A tuple, an array view or a union is a few separate values,
an object is a pointer, and an exception is a status that leaves through `Fail`.
"""

import struct
import typing
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from vecconn.compiler import graphs

Primitive = typing.Literal["i1", "i8", "i16", "i32", "i64", "float", "double", "ptr"]
BYTES: dict[Primitive, int] = {
    **{"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8},
    **{"float": 4, "double": 8, "ptr": 8},
}
# A status is 0, or the number of an error with the number of a place above these bits.
STATUS: Primitive = "i32"
ERROR_BITS = 12


class Variable:
    __slots__ = ("primitive",)

    def __init__(self, primitive: Primitive) -> None:
        self.primitive = primitive


class Literal(NamedTuple):
    """A number. A float is given as the bits of a double, so that 0.0 and -0.0 differ."""

    primitive: Primitive
    bits: int


@dataclass(frozen=True, slots=True)
class Table:
    """The address of constant items that are part of the code."""

    item: Primitive
    items: tuple["Literal | Table", ...]
    primitive: Primitive = "ptr"


@dataclass(frozen=True, slots=True)
class Pooled:
    """The address of a constant object, which the loader writes into a pool."""

    index: int
    primitive: Primitive = "ptr"


Atom = Variable | Literal | Table | Pooled
TRUE, FALSE, ZERO, ONE = Literal("i1", 1), Literal("i1", 0), Literal("i64", 0), Literal("i64", 1)


def literal(primitive: Primitive, number: float) -> Literal:
    if primitive in ("float", "double"):
        return Literal(primitive, struct.unpack("q", struct.pack("d", number))[0])
    if primitive == "i1":
        return Literal(primitive, int(number))
    half = 1 << (8 * BYTES[primitive] - 1)
    return Literal(primitive, (int(number) + half) % (2 * half) - half)


def placed(status: Literal, place_bits: int) -> Literal:
    """A status keeps the first place that it is given, also when it is raised again."""
    return status if status.bits >> ERROR_BITS else Literal(STATUS, status.bits | place_bits)


class Shape(NamedTuple):
    """The words of one record, or of one item of a buffer. The pointers come first."""

    words: int
    pointers: int
    offsets: dict[str, tuple[int, ...]]


class Layout(Protocol):
    """A kind of object on the heap. Its shape is known once all functions are typed."""

    def find(self) -> Hashable:
        """What all layouts that were merged with this one also give."""

    def shape(self) -> Shape: ...


class Location(NamedTuple):
    """One machine value of a field."""

    layout: Layout
    field: str
    leaf: int


class Slot(NamedTuple):
    """A variable that all functions share while they work on one env."""

    name: str
    primitive: Primitive


@dataclass(frozen=True, slots=True)
class Compute:
    """Arithmetic with no effects. The names are LLVM's where it has one."""

    name: str


@dataclass(frozen=True, slots=True)
class Allocate:
    """`count -> pointer`, which is null if memory ran out. Records start as zeros.

    `region` is the stack, the scratch memory of one step, or the env's own heap.
    """

    item: Layout | Primitive
    region: typing.Literal["stack", "scratch", "heap"] = "heap"


@dataclass(frozen=True, slots=True)
class Load:
    """`pointer, index -> value`. With no location, the memory holds plain numbers."""

    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Store:
    """`pointer, index, value`."""

    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Copy:
    """`target, index, source, index, count`. The two may overlap."""

    item: Layout | Primitive


@dataclass(frozen=True, slots=True)
class Clear:
    """`pointer, index, count`: sets items to zeros."""

    item: Layout | Primitive


@dataclass(frozen=True, slots=True)
class ReadSlot:
    slot: Slot


@dataclass(frozen=True, slots=True)
class WriteSlot:
    slot: Slot


@dataclass(frozen=True, slots=True)
class External:
    """A call of a C function: by name, or else at the address that is the first argument."""

    name: str | None


@dataclass(frozen=True, slots=True)
class Atomic:
    """`address -> word`, `address, word`, or `address, amount -> word before`."""

    name: typing.Literal["load", "store", "add"]


@dataclass(frozen=True, slots=True)
class AddressOf:
    """The address of a function that cannot fail, for C to call."""

    function: "Function"


@dataclass(frozen=True, slots=True)
class IsInstance:
    """`status -> bool`: whether the error is of one of these classes."""

    classes: tuple[type[BaseException], ...]


Operation = (
    Compute
    | Allocate
    | Load
    | Store
    | Copy
    | Clear
    | ReadSlot
    | WriteSlot
    | External
    | Atomic
    | AddressOf
    | IsInstance
)


@dataclass(eq=False, slots=True)
class Instruction:
    operation: Operation
    result: Variable | None
    arguments: tuple[Atom, ...]


class Jump(NamedTuple):
    target: "Block"
    arguments: tuple[Atom, ...] = ()


class Branch(NamedTuple):
    """If it `is_guard` and one way fails, going the other way anyhow gives only wrong numbers."""

    condition: Atom
    then: "Block"
    otherwise: "Block"
    is_guard: bool = False


class Call(NamedTuple):
    """`then` takes the results as its parameters, and `failed` the status."""

    function: "Function"
    arguments: tuple[Atom, ...]
    then: "Block"
    failed: "Block | None"


class Return(NamedTuple):
    results: tuple[Atom, ...]


class Fail(NamedTuple):
    status: Atom


Exit = Jump | Branch | Call | Return | Fail


class Block:
    """A block with no exit is never reached."""

    __slots__ = ("exit", "instructions", "parameters")

    def __init__(self, parameters: tuple[Variable, ...] = ()) -> None:
        self.parameters = parameters
        self.instructions: list[Instruction] = []
        self.exit: Exit | None = None

    def successors(self) -> tuple["Block", ...]:
        match self.exit:
            case Jump(target):
                return (target,)
            case Branch(_, then, otherwise):
                return otherwise, then
            case Call(_, _, then, failed):
                return (then,) if failed is None else (failed, then)
        return ()

    def add(self, operation: Operation, primitive: Primitive, *arguments: Atom) -> Variable:
        result = Variable(primitive)
        self.instructions.append(Instruction(operation, result, arguments))
        return result

    def do(self, operation: Operation, *arguments: Atom) -> None:
        self.instructions.append(Instruction(operation, None, arguments))


@dataclass(eq=False)
class Function:
    """The first block is the entry, and its parameters are the function's.

    Attributes:
        outlined: Rarely run, so that copies of it would only cost time to compile.
        too_deep: If it can call itself, the status that it fails with past the limit of depth.
    """

    name: str
    blocks: list[Block] = field(default_factory=list)
    results: tuple[Primitive, ...] = ()
    outlined: bool = False
    too_deep: Literal | None = None

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def doomed(self) -> set[Block]:
        """The blocks from which every path fails."""
        before: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for successor in block.successors():
                before[successor].append(block)
        returning = [block for block in self.blocks if isinstance(block.exit, Return)]
        return before.keys() - graphs.postorder(returning, before.__getitem__)

    def callees(self) -> list["Function"]:
        """The functions that it calls, once for each call, and those whose address it takes."""
        called = [block.exit.function for block in self.blocks if isinstance(block.exit, Call)]
        operations = (instruction.operation for instruction in self.instructions())
        return called + [each.function for each in operations if isinstance(each, AddressOf)]
