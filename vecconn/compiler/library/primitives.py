"""What the library is built from. The front end emits IR for each; none runs as Python."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from vecconn.compiler.library.registry import Buffer, Item, Memory, Value

T = TypeVar("T")


def known(value: Item) -> bool:
    """Whether a value is one constant, or a tuple of them."""
    raise NotImplementedError


def dynamic(value: T) -> T:
    """A constant as any value of its class, so that loops and callees need one copy only."""
    raise NotImplementedError


def fold(function: Callable[..., T], *constants: Value) -> T:
    """Run a pure function as Python, while compiling."""
    raise NotImplementedError


def refuse(cause: str, way_round: str = ...) -> NoReturn:
    """Refuse the user's line that led here."""
    raise NotImplementedError


def in_python(function: Callable[..., object], like: Item, *arguments: Item) -> Value:
    """Run a pure function as Python, each time. The result lasts until the next such call.

    It has the type of `like`. If that is `...`, the function is tried on sample arguments.
    """
    raise NotImplementedError


def cast(number: Value, cls: type) -> Value:
    """Convert with no check, as `astype` does."""
    raise NotImplementedError


def machine(cls: type, instruction: str, *numbers: Value) -> Value:
    """One `ir.Compute`, whose result has this class."""
    raise NotImplementedError


def external(cls: type | None, function: str | int, *numbers: Value) -> Value:
    """Call a C function, by name or by address."""
    raise NotImplementedError


def callback(function: Callable[[int], object]) -> int:
    """The address at which C can call a function of one word."""
    raise NotImplementedError


def atomic(operation: str, address: int, *word: int) -> int:
    """Load, store or add to a word that threads share."""
    raise NotImplementedError


def pick(items: tuple[Item, ...], index: int) -> Item:
    """`items[index]`, for an index known to be in range."""
    raise NotImplementedError


def tuple_as(cls: type, items: tuple[Item, ...]) -> Value:
    """The same items as a tuple or named tuple of this class."""
    raise NotImplementedError


def joined(first: tuple[Item, ...], second: tuple[Item, ...]) -> tuple[Item, ...]:
    raise NotImplementedError


def position_of(member: Value) -> int:
    """Of a member in its enum."""
    raise NotImplementedError


def new(cls: type[T]) -> Any:
    """An object whose fields are all unset."""
    raise NotImplementedError


def copy_fields(source: T, convert: Callable[[Item], Item], target: T) -> None:
    """Give one object the converted attributes of another."""
    raise NotImplementedError


def field_names(instance: Value) -> tuple[str, ...]:
    """Every attribute that an object of the user's may have of its own."""
    raise NotImplementedError


def own_attribute(instance: Value, name: str, default: Item) -> Item:
    """What an object holds itself, whatever its class has."""
    raise NotImplementedError


def set_own_attribute(instance: Value, name: str, value: Item) -> None:
    raise NotImplementedError


def root() -> Value:
    """The first of the env's components."""
    raise NotImplementedError


def path_of(component: Value) -> str:
    """Empty for a value that is no component."""
    raise NotImplementedError


def look_up(reader: Callable[..., object], key: Item) -> Value:
    """`reader(components, key)`, run while compiling. The cache runs it again to check a kernel."""
    raise NotImplementedError


def is_state(component: Value, attribute: str) -> bool:
    raise NotImplementedError


def token_of(constant: Value) -> int:
    """The number by which tapes refer to a constant."""
    raise NotImplementedError


def site_name(record: Value) -> str:
    """A name that only objects of the same site have."""
    raise NotImplementedError


def will_write(container: Value) -> None:
    """Note that what a container or a memory holds is about to change."""
    raise NotImplementedError


def new_memory(element: type, count: int) -> Memory:
    """Its items are not set."""
    raise NotImplementedError


def new_buffer(count: int) -> Buffer:
    raise NotImplementedError


def element_of(memory: Memory) -> Any:
    """The class of its items."""
    raise NotImplementedError


def read_only(memory: Memory) -> Memory:
    """The same memory. Code that may write through the result is refused."""
    raise NotImplementedError


def copy_items(target: T, at: int, source: T, start: int, count: int) -> None:
    """Between two buffers or two memories, which may overlap."""
    raise NotImplementedError


def clear_items(target: Buffer | Memory, start: int, count: int) -> None:
    """Set items to zeros. A buffer then keeps no dropped object alive."""
    raise NotImplementedError


def memory_at(address: int, element: type) -> Memory:
    raise NotImplementedError


def borrowed(address: int, element: type, label: str, is_shared: bool) -> Memory:
    """Memory that a library owns. State may not refer to it, and no code may write a shared one."""
    raise NotImplementedError


def address_of(memory: Memory) -> int:
    raise NotImplementedError


def read_slot(name: str, cls: type) -> Value:
    """A number that the launcher provides."""
    raise NotImplementedError


def column(name: str, element: type) -> Memory:
    """This env's entry in one of the launcher's columns."""
    raise NotImplementedError


def fixed_keys(container: Value) -> Value:
    """The keys of a fixed dict or the indices of a fixed list; None for any other value."""
    raise NotImplementedError


def fixed_item(container: Value, position: int) -> Item:
    raise NotImplementedError


def set_fixed_item(container: Value, position: int, item: Item) -> None:
    raise NotImplementedError


def generalise(container: Value) -> NoReturn:
    """Give up on a list or dict being fixed. The code is then typed again."""
    raise NotImplementedError
