"""Python's protocols for operators, truth and identity."""

import enum
import operator

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend import attributes, numbers
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.numbers import MIRRORED, Operator
from vecconn.compiler.frontend.types import (
    UNKNOWN,
    Component,
    Constant,
    Member,
    Memory,
    Reference,
    Struct,
    class_of,
    is_known,
    known_value,
    members_of,
    name_of,
    number_class,
    tuple_items,
)
from vecconn.compiler.frontend.values import Narrowing, Value, boolean, constant
from vecconn.compiler.library import enums, sequences
from vecconn.compiler.mujoco import parts

BY_SYMBOL: dict[str, Operator] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<<": operator.lshift, ">>": operator.rshift},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt},
    **{"<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_SYMBOLS = {function: symbol for symbol, function in BY_SYMBOL.items()}
_NOT_IMPLEMENTED = Constant(NotImplemented)


def _method_name(function: Operator, prefix: str = "") -> str:
    return f"__{prefix}{function.__name__.rstrip('_')}__"


def underlying(frame: Frame, value: Value, method: str) -> Value:
    """A member of an `IntEnum` or a `StrEnum` as its value, unless its class has this method."""
    cls = class_of(value.type)
    if issubclass(cls, enum.Enum) and issubclass(cls, int | float | str):
        if hasattr(frame.world.class_attribute(cls, method), "__code__"):
            return value
        return frame.get_attribute(value, "_value_")
    return value


def binary(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool = False
) -> Value:
    if function is operator.add and _has_several_lengths(left):
        # A tuple that grows in a loop would otherwise get a type for each length.
        left = frame.run(sequences.of_any_length, left)
    return frame.dispatch_all([left, right], lambda pair: _binary(frame, function, pair, in_place))


def _has_several_lengths(value: Value) -> bool:
    return sum(class_of(each) is tuple for each in members_of(value.type)) > 1


def _operand(frame: Frame, value: Value, other: Value, method: str) -> Value:
    plain = underlying(frame, value, method)
    meets_numpy = issubclass(class_of(other.type), np.generic | np.ndarray)
    if plain is not value and meets_numpy and number_class(plain.type) is int:
        return frame.run(np.int64, plain)  # Only a true `int` takes on the other's dtype.
    is_sequence = issubclass(class_of(other.type), list | tuple)
    if is_sequence and issubclass(class_of(value.type), np.generic):
        return value if method.endswith("mul__") else frame.run(np.asarray, value)
    return plain


def _binary(frame: Frame, function: Operator, pair: list[Value], in_place: bool) -> Value:
    mirrored = MIRRORED.get(function)
    forward = _method_name(function)
    reflected = _method_name(mirrored) if mirrored else _method_name(function, "r")
    left = _operand(frame, pair[0], pair[1], forward)
    right = _operand(frame, pair[1], pair[0], reflected)
    if mirrored and _is_numpy_and_mujoco_enum(left, right):
        compared = binary(frame, function, left, frame.get_attribute(right, "value"))
        return truth(frame, compared) if number_class(left.type) else compared
    classes = class_of(left.type), class_of(right.type)
    if number_class(left.type) and number_class(right.type):
        return numbers.binary(frame, function, left, right)
    if is_known(left.type) and is_known(right.type) and _is_plain(left) and _is_plain(right):
        result = numbers.evaluate(frame, function, known_value(left.type), known_value(right.type))
        if not isinstance(result, tuple) or len(result) <= 32:
            return constant(result)
    attempts = [(left, forward, right), (right, reflected, left)]
    if classes[0] is not classes[1] and issubclass(classes[1], classes[0]) and mirrored:
        attempts.reverse()
    elif classes[0] is classes[1] and not mirrored:
        attempts.pop()
    if in_place and (classes[0] is np.ndarray or classes[1] is not np.ndarray):
        attempts.insert(0, (left, _method_name(function, "i"), right))
    return _attempt(frame, function, attempts, pair)


def _is_numpy_and_mujoco_enum(left: Value, right: Value) -> bool:
    """As in `model.jnt_type == mjJNT_FREE`, where NumPy compares with the member's value."""
    is_enum = isinstance(right.type, Constant) and parts.is_enum(right.type.value)
    return is_enum and issubclass(class_of(left.type), np.generic | np.ndarray)


def _is_plain(value: Value) -> bool:
    """Whether operators on a constant run no code of the user's."""
    if tuple_items(value.type) is not None:
        return class_of(value.type) is tuple and all(map(_is_plain, value.items()))
    known = known_value(value.type)
    return number_class(value.type) is not None or (
        known is None or type(known) is str or isinstance(known, type | np.dtype)
    )


def _attempt(
    frame: Frame, function: Operator, attempts: list[tuple[Value, str, Value]], pair: list[Value]
) -> Value:
    if not attempts:
        if function in (operator.eq, operator.ne):
            same = is_same(frame, *pair)
            return same if function is operator.eq else is_false(frame, same)
        names = " and ".join(f"'{name_of(each.type)}'" for each in pair)
        frame.fail(TypeError, f"'{_SYMBOLS[function]}' is not supported between {names}")
    (owner, name, other), *rest = attempts
    method, negated = None, False
    if number_class(owner.type) is None and owner.type != Constant(None):
        if (
            name == "__ne__"
            and attributes.class_attribute(frame, owner.type, name) is object.__ne__
        ):
            name, negated = "__eq__", True
        method = attributes.special_method(frame, owner, name)
    if method is None:
        return _attempt(frame, function, rest, pair)

    def resolve(result: Value) -> Value:
        if result.type == _NOT_IMPLEMENTED:
            return _attempt(frame, function, rest, pair)
        return is_false(frame, result) if negated and result.type is not UNKNOWN else result

    result = frame.call(method, other)
    undecided = negated or _NOT_IMPLEMENTED in members_of(result.type)
    return frame.dispatch(result, resolve) if undecided else result


def unary(frame: Frame, function: Operator, operand: Value) -> Value:
    def apply(value: Value) -> Value:
        value = underlying(frame, value, _method_name(function))
        if number_class(value.type):
            return numbers.unary(frame, function, value)
        return protocol(frame, _method_name(function), "has no such operator", value)

    return frame.dispatch(operand, apply)


def protocol(frame: Frame, name: str, problem: str, owner: Value, *arguments: Value) -> Value:
    """Call a special method, or raise the `TypeError` that its absence gives."""

    def apply(member: Value) -> Value:
        if isinstance(member.type, Constant) and isinstance(member.type.value, enum.EnumType):
            method: Value | None = frame.get_attribute(frame.run(enums.EnumClass, member), name)
        else:
            method = attributes.special_method(frame, underlying(frame, member, name), name)
        if method is None:
            frame.fail(TypeError, f"'{name_of(member.type)}' object {problem}")
        return frame.call(method, *arguments)

    return frame.dispatch(owner, apply)


def truth(frame: Frame, value: Value) -> Value:
    """`bool(value)`, with what that tells about its kind."""
    if class_of(value.type) is bool or value.type is UNKNOWN:
        return value

    def test(member: Value) -> Value:
        member = underlying(frame, member, "__bool__")
        if number_class(member.type):
            return numbers.cast(frame, member, bool)
        if member.type == Constant(None) or (is_known(member.type) and _is_plain(member)):
            return constant(bool(known_value(member.type)))
        for name in ("__bool__", "__len__"):
            if (method := attributes.special_method(frame, member, name)) is not None:
                return truth(frame, frame.call(method))
        return constant(True)

    return frame.dispatch(value, test)


def is_false(frame: Frame, value: Value) -> Value:
    tested = truth(frame, value)
    if tested.type is UNKNOWN:
        return tested
    if is_known(tested.type):
        return constant(not known_value(tested.type))
    result = boolean(frame.compute("xor", "i1", *tested.atoms, ir.TRUE))
    if (found := tested.narrowing) is not None:
        result.narrowing = Narrowing(found.tested, found.if_false, found.if_true)
    return result


def is_same(frame: Frame, left: Value, right: Value) -> Value:
    def test(pair: list[Value]) -> Value:
        a, b = pair
        if a.type.kind != b.type.kind:
            return constant(False)
        if isinstance(a.type, Constant | Component) and isinstance(b.type, Constant | Component):
            return constant(a.type == b.type)
        is_flag = class_of(a.type) in (bool, np.bool_)
        if is_flag or any(isinstance(each.type, Reference | Member | Memory) for each in pair):
            return boolean(frame.compute("icmp eq", "i1", frame.atom(a), frame.atom(b)))
        if isinstance(a.type, Struct) and a.atoms == b.atoms and left is right:
            return constant(True)
        raise RefusedError(
            f"`is` between two {name_of(a.type)} values does not compile.",
            "Compare them with `==`, or with `np.array_equal`.",
        )

    return frame.dispatch_all([left, right], test)
