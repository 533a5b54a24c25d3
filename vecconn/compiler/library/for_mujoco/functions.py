"""MuJoCo's functions. Compiled code calls the library that the `mujoco` package ships."""

import mujoco
import numpy as np
from mujoco.introspect.functions import FUNCTIONS

from vecconn.compiler.library.arrays import core, creation
from vecconn.compiler.library.builtins import is_number
from vecconn.compiler.library.exceptions import Message
from vecconn.compiler.library.for_mujoco.records import (
    address_of_part,
    as_c_number,
    fact,
    memory_in,
)
from vecconn.compiler.library.primitives import (
    address_of,
    external,
    fixed_keys,
    fold,
    joined,
    known,
    new_memory,
    refuse,
    will_write,
)
from vecconn.compiler.library.registry import Item, Value, implements, unchecked
from vecconn.compiler.library.sequences import as_index, indices
from vecconn.compiler.mujoco import calls, facts
from vecconn.compiler.mujoco.calls import Parameter, Signature

# By parameter, the size that it must be less than. MuJoCo itself would read past its arrays.
_LIMITS = {"body": "nbody", "site": "nsite", **dict.fromkeys(("geom", "geom1", "geom2"), "ngeom")}


def _array(parameter: Parameter, value: Value, model: Value) -> Value:
    shape: core.Shape = ()
    for size in parameter.shape:
        shape = joined(shape, (getattr(model, size) if isinstance(size, str) else size,))
    if parameter.is_written:
        if type(value) is not np.ndarray or value.dtype != parameter.element:
            raise TypeError(f"`{parameter.name}` must be an array of {parameter.element.__name__}")
        target: Value = value
        if not target.is_contiguous():
            raise TypeError(f"`{parameter.name}` must be contiguous")
        will_write(target.memory)
    array = value if parameter.is_written else np.ascontiguousarray(value, parameter.element)
    if array.shape != shape and not (len(shape) == 1 and array.shape == (shape[0], 1)):
        raise TypeError(f"`{parameter.name}` must have the shape {shape}")
    return array


def _argument(parameter: Parameter, value: Value, model: Value) -> Value:
    """A number, or an array that must live until the call."""
    if parameter.kind == "array":
        return 0 if value is None and parameter.may_be_none else _array(parameter, value, model)
    if parameter.kind == "number":
        number = as_c_number(value, parameter.element)
        limit = fold(_limit_of, parameter.name)
        if limit is not None and not 0 <= number < getattr(model, limit):
            raise IndexError(f"The model has no `{parameter.name}` with the id {number}")
        return fold(calls.passed_as, parameter.element)(number)
    if not isinstance(value, mujoco.MjModel if parameter.kind == "mjModel" else mujoco.MjData):
        raise TypeError(f"`{parameter.name}` must be an {parameter.kind}")
    if parameter.is_written:
        will_write(memory_in(value, 0, np.uint8))
    return address_of_part(value)


def _limit_of(name: str) -> str | None:
    return _LIMITS.get(name)


@unchecked
def _word(argument: Value) -> Value:
    if is_number(argument):
        return argument
    return address_of(argument.memory) + argument.offset * argument.dtype.itemsize


def _call(signature: Signature, values: Value) -> Value:
    arguments: tuple[Item, ...] = ()
    for at in indices(len(values)):
        arguments = joined(arguments, (_argument(signature.parameters[at], values[at], values[0]),))
    words: tuple[Item, ...] = ()
    for argument in arguments:
        words = joined(words, (_word(argument),))
    message = core.empty((calls.MESSAGE_BYTES,), np.uint8)
    result = new_memory(signature.result or np.int64, 1)
    if external(int, signature.name, address_of(message.memory), address_of(result), *words):
        raise mujoco.FatalError(Message("c_string", (message,)))
    return None if signature.result is None else creation.as_python(result[0])


def _in_order(signature: Signature, arguments: Value, named: Value) -> Value:
    found, used = arguments, 0
    for parameter in signature.parameters[len(arguments) :]:
        if parameter.name in fixed_keys(named):
            found, used = joined(found, (named[parameter.name],)), used + 1
        elif parameter.has_default:
            found = joined(found, (None,))
    if len(found) != len(signature.parameters) or used != len(named):
        refuse("this does not compile with these arguments.")
    return found


def _signature(name: str) -> Signature:
    signature = fold(calls.signature_of, name)
    if signature is None:
        refuse(f"`mujoco.{name}` does not compile.")
    return signature


def _register(name: str) -> None:
    def routine(*arguments: Value, **named: Item) -> Value:
        signature = _signature(name)
        return _call(signature, _in_order(signature, arguments, named))

    implements(getattr(mujoco, name))(routine)


for _name in FUNCTIONS:
    if _name.startswith(("mj_", "mju_")) and hasattr(mujoco, _name):
        _register(_name)


@implements(mujoco.mj_step)
def step(m: Value, d: Value, nstep: Value = 1) -> None:
    for _ in range(as_index(nstep)):
        _call(_signature("mj_step"), (m, d))


def _object_type(model: Value, given: Value) -> int:
    address_of_part(model)
    core.require_known(given, "the type of the object")
    return as_index(given)


@implements(mujoco.mj_name2id)
def name_to_id(m: Value, type: Value, name: Value) -> int:
    if known(name):
        return fact(facts.name_to_id, m, _object_type(m, type), name)
    return fact(facts.ids_by_name, m, _object_type(m, type)).get(name, -1)


@implements(mujoco.mj_id2name)
def id_to_name(m: Value, type: Value, id: Value) -> str | None:
    return fact(facts.names_by_id, m, _object_type(m, type)).get(as_index(id))
