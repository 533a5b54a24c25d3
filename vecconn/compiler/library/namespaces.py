"""`vars(x)` and `x.__dict__`, for names that are known before the code runs."""

from vecconn.compiler.library import registry
from vecconn.compiler.library.primitives import fixed_keys, own_attribute, refuse, set_own_attribute
from vecconn.compiler.library.registry import Item, Value, implements, struct

_ABSENT = object()


@struct("owner")
class Namespace:
    owner: Value

    def get(self, name: Value, default: Item = None) -> Item:
        return own_attribute(self.owner, name, default)

    def __contains__(self, name: Value) -> bool:
        return self.get(name, _ABSENT) is not _ABSENT

    def __getitem__(self, name: Value) -> Item:
        if (found := self.get(name, _ABSENT)) is _ABSENT:
            raise KeyError(name)
        return found

    def __setitem__(self, name: Value, value: Item) -> None:
        set_own_attribute(self.owner, name, value)

    def update(self, other: Value) -> None:
        if not isinstance(other, dict) or fixed_keys(other) is None:
            refuse("these names must be known before the code runs.", "Assign each attribute.")
        for name in fixed_keys(other):
            self[name] = other[name]


registry.STANDS_FOR[Namespace] = dict


@implements(vars)
def namespace_of(owner: Value) -> Value:
    return owner.__dict__
