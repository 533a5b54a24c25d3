"""Functions as values, and the words for those that do not compile."""

import functools
import operator
import types
import typing

from vecconn.compiler.errors import NativeCallError, RefusedError
from vecconn.compiler.library.registry import Item, Value, implements, models, struct
from vecconn.core.objects import is_foreign


@models(types.MethodType)
@struct("function", "receiver")
class Method:
    function: Value
    receiver: Value


@struct("name")
class MethodByName:
    """A method taken from a built-in class, as in `key=str.lower`."""

    name: str

    def __call__(self, receiver: Value, *arguments: Item) -> Item:
        return getattr(receiver, self.name)(*arguments)


@struct("cls", "receiver")
class Parent:
    """What `super()` gives."""

    cls: type
    receiver: Value


class Cell:
    """A variable that changes while an inner function can see it."""

    value: Item


@struct()
class LiveCell:
    """A variable that a live function closes over. It is read only if the code gets to it."""

    function: types.FunctionType
    position: int


@implements(functools.partial)
def partial(function: Item, /, *first: Item, **named: Item) -> Value:
    return lambda *rest, **more: function(*first, *rest, **{**named, **more})


@implements(operator.itemgetter)
def item_getter(*keys: Item) -> Value:
    def get(container: Item) -> Item:
        found: tuple[Item, ...] = ()
        for key in keys:
            found = (*found, container[key])
        return found[0] if len(keys) == 1 else found

    return get


@implements(operator.attrgetter)
def attribute_getter(name: str) -> Value:
    return lambda owner: getattr(owner, name)


@implements(typing.cast)
def typing_cast(_: Item, value: Item) -> Item:
    return value


def no_rule(function: object) -> RefusedError:
    if (
        isinstance(function, types.BuiltinFunctionType)
        and function.__module__
        and not is_foreign(function)
    ):
        return NativeCallError(
            f"this calls native code, `{function.__module__}.{function.__name__}`."
        )
    name = getattr(function, "__name__", type(function).__name__)
    return RefusedError(
        f"`{name}` does not compile.",
        "Call it in `__init__` or `initialize`, and keep the result; or write it with loops.",
    )
