"""MuJoCo's enums, such as `mjtObj`. They are no `enum.Enum`s, and each member is a constant."""

import operator
from collections.abc import Callable

import mujoco
import numpy as np

from vecconn.compiler.library.primitives import fold, known, refuse
from vecconn.compiler.library.registry import Value, models


@models(*(cls for name, cls in vars(mujoco).items() if name.startswith("mjt")))
class Member:
    def __index__(self: Value) -> int:
        return fold(int, self)

    __int__ = __index__

    @property
    def value(self: Value) -> int:
        return fold(int, self)

    @property
    def name(self: Value) -> str:
        return fold(getattr, self, "name")


def _add_operator(name: str, function: Callable[[Value, Value], Value]) -> None:
    def method(self: Value, other: Value) -> Value:
        if isinstance(other, (np.generic, np.ndarray)):
            # Here MuJoCo gives one result and NumPy another, by the order of the two.
            refuse(
                "this mixes an enum of MuJoCo's with NumPy's numbers.",
                "Use `int(...)` of the enum.",
            )
        if known(other):
            return fold(function, self, other)
        return function(self.value, other)

    setattr(Member, name, method)


for _name in ("eq", "ne", "and", "or"):
    _add_operator(f"__{_name}__", getattr(operator, f"__{_name}__"))
for _name in ("and", "or"):
    _add_operator(f"__r{_name}__", getattr(operator, f"__{_name}__"))
