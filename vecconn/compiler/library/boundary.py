"""Values bound for typed fields and the batch. These refuse what `core.spaces.convert` does."""

import numpy as np

from vecconn.compiler.library.arithmetic import is_real
from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.primitives import cast
from vecconn.compiler.library.registry import Value


def _as_declared(value: Value, name: str, cls: type) -> Value:
    """As `fields.Scalar.coerce`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return _as_declared(value[()], name, cls)
    kind = core.kind_of(cls)
    if isinstance(value, (int, np.integer, np.bool_)):
        if kind in "iu":
            return core.checked(value if isinstance(value, np.generic) else int(value), cls)
        if kind == "f" or value == 0 or value == 1:
            return cast(creation.as_number(value), cls)
    elif kind == "f" and is_real(value):
        return cast(creation.as_number(value), cls)
    raise TypeError(
        f"The field `{name}` holds {np.dtype(cls)} values, so it cannot take this "
        f"{type(value).__name__}. Convert the value, or change the field's annotation."
    )


def as_stored(value: Value, label: str, cls: type, shape: core.Shape) -> Value:
    """A value as an array of this shape, whose items lose no more than rounding in this class."""
    if not (creation.is_nested(value) or isinstance(value, (int, float, np.ndarray, np.generic))):
        raise ValueError(f"{label} is a {type(value).__name__}, but needs {np.dtype(cls)} numbers.")
    return _fitting(np.asarray(value), label, cls, shape)


def _fitting(array: Value, label: str, cls: type, shape: core.Shape) -> Value:
    if array.ndim != len(shape) or array.shape != shape:
        raise ValueError(f"{label} needs the shape {shape}, and the value has another.")
    array = core.Array(array.memory, array.offset, shape, array.steps)
    if array.element is object:
        return _fitting(array.astype(np.float64), label, cls, shape)
    if not np.can_cast(array.element, cls) and core.kind_of(cls) != "f":

        def is_kept(so_far: Value, index: core.Shape) -> Value:
            return so_far & (cast(array.at(index), cls) == array.at(index))

        if not core.reduce_over(shape, is_kept, np.True_):
            raise ValueError(f"{label} is given a number that {np.dtype(cls)} cannot store.")
    return array


def as_field(value: Value, name: str, cls: type, shape: core.Shape | None) -> Value:
    """What a declared field holds once a value is assigned to it."""
    if shape is None:
        return _as_declared(value, name, cls)
    array = as_stored(value, f"The array field `{name}`", cls, shape)
    return _own_or_converted(array, cls)


def _own_or_converted(array: Value, cls: type) -> Value:
    return array if array.element is cls else array.astype(cls)
