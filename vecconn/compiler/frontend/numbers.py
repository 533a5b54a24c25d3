"""Operators on numbers. The class of each result is found by asking Python and NumPy."""

import functools
import operator
import warnings
from collections.abc import Callable

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.types import (
    PRIMITIVES,
    Constant,
    Number,
    fits_int64,
    is_known,
    known_value,
    number_class,
)
from vecconn.compiler.frontend.values import Value, constant
from vecconn.compiler.library import arithmetic

Operator = Callable[..., object]
_PUBLIC = ("builtins", "numpy.linalg")
_INSTRUCTIONS: dict[Operator, str] = {
    **{operator.add: "add", operator.sub: "sub", operator.mul: "mul"},
    **{operator.and_: "and", operator.or_: "or", operator.xor: "xor"},
}
_ROUTINES: dict[Operator, Operator] = {
    operator.floordiv: arithmetic.floor_divide,
    operator.mod: arithmetic.remainder,
    operator.pow: arithmetic.power,
    operator.lshift: arithmetic.shift_left,
    operator.rshift: arithmetic.shift_right,
}
_RELATIONS: dict[Operator, str] = {
    **{operator.eq: "eq", operator.ne: "ne", operator.lt: "lt"},
    **{operator.le: "le", operator.gt: "gt", operator.ge: "ge"},
}
MIRRORED: dict[Operator, Operator] = {
    **{operator.eq: operator.eq, operator.ne: operator.ne, operator.lt: operator.gt},
    **{operator.le: operator.ge, operator.gt: operator.lt, operator.ge: operator.le},
}


def kind_of(cls: type) -> str:
    """As NumPy's `dtype.kind`: "b", "i", "u" or "f"."""
    return np.dtype(cls).kind


def _class(value: Value) -> type:
    cls = number_class(value.type)
    assert cls is not None
    return cls


def evaluate(frame: Frame, function: Operator, *arguments: object, **keywords: object) -> object:
    """Run a pure function now. What it raises is raised when the compiled code gets here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        cls = next(base for base in type(error).__mro__ if base.__module__ in _PUBLIC)
        frame.fail(cls, *error.args if cls is type(error) else [str(error)])


@functools.cache
def _result_class(function: Operator, *classes: type) -> type | TypeError:
    try:
        return type(function(*(cls(1) for cls in classes)))
    except TypeError as error:
        return error


def _checked_class(frame: Frame, function: Operator, *operands: Value) -> type:
    result = _result_class(function, *map(_class, operands))
    if isinstance(result, TypeError):
        frame.fail(TypeError, str(result))
    return result


def cast(frame: Frame, value: Value, target: type) -> Value:
    """As `astype` converts: integers wrap, and floats lose their fraction."""
    source = _class(value)
    if isinstance(value.type, Constant):
        if source is int and not fits_int64(value.type.value) and kind_of(target) in "iu":  # type: ignore[arg-type]
            if target is np.uint64 and 0 <= value.type.value < 2**64:  # type: ignore[operator]
                return constant(np.uint64(value.type.value))  # type: ignore[arg-type]
            frame.fail(OverflowError, arithmetic.OVERFLOW)
        return constant(evaluate(frame, _cast_now, value.type.value, target))
    before, after = PRIMITIVES[source], PRIMITIVES[target]
    atom = value.atoms[0]
    if before == after:
        return Value(Number(target), (atom,))
    if after == "i1":
        test = "fcmp une" if kind_of(source) == "f" else "icmp ne"
        atom = frame.compute(test, after, atom, ir.Literal(before, 0))
    elif kind_of(source) == "f" and kind_of(target) == "f":
        atom = frame.compute("fpext" if after == "double" else "fptrunc", after, atom)
    elif kind_of(source) == "f":
        return frame.run(arithmetic.truncated, value, constant(target))
    elif kind_of(target) == "f":
        if source is int and after == "float":  # NumPy takes a Python integer through a double.
            return cast(frame, cast(frame, value, float), target)
        atom = frame.compute("sitofp" if kind_of(source) == "i" else "uitofp", after, atom)
    elif before != "i1" and ir.BYTES[before] > ir.BYTES[after]:
        atom = frame.compute("trunc", after, atom)
    else:
        atom = frame.compute("sext" if kind_of(source) == "i" else "zext", after, atom)
    return Value(Number(target), (atom,))


def _cast_now(number: float, target: type) -> object:
    if type(number) is int and kind_of(target) == "f":
        return target(float(number))
    return target(np.array(number).astype(target)[()])


def _promoted(frame: Frame, value: Value, target: type) -> Value:
    """A Python integer must fit the NumPy class that it meets."""
    if _class(value) is int and kind_of(target) in "iu" and target not in (int, np.int64):
        return frame.run(target, value)
    return cast(frame, value, target)


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    if is_known(left.type) and is_known(right.type):
        result = evaluate(frame, function, known_value(left.type), known_value(right.type))
        if isinstance(result, complex):
            frame.fail(ValueError, arithmetic.COMPLEX)
        return constant(result)
    if function in _RELATIONS:
        return _compare(frame, function, left, right)
    cls = _checked_class(frame, function, left, right)
    if function is operator.truediv and float not in (_class(left), _class(right)) and cls is float:
        return frame.run(
            arithmetic.divide_integers, cast(frame, left, int), cast(frame, right, int)
        )
    left, right = _promoted(frame, left, cls), _promoted(frame, right, cls)
    if function in _ROUTINES:
        return frame.run(_ROUTINES[function], left, right)
    a, b, primitive = frame.atom(left), frame.atom(right), PRIMITIVES[cls]
    if function is operator.truediv:
        if cls is float and not (is_known(right.type) and known_value(right.type)):
            zero = frame.compute("fcmp oeq", "i1", b, ir.Literal("double", 0))
            frame.fail_if(zero, ZeroDivisionError, "division by zero", is_guard=True)
        name = "fdiv"
    elif kind_of(cls) == "f":
        name = f"f{_INSTRUCTIONS[function]}"
    elif cls is np.bool_ and function in (operator.add, operator.mul):
        name = "or" if function is operator.add else "and"
    else:
        name = _INSTRUCTIONS[function]
    if cls is int and name in ("add", "sub", "mul"):
        if frame.is_checked:
            frame.fail_if(
                frame.compute(f"{name} overflows", "i1", a, b),
                OverflowError,
                arithmetic.OVERFLOW,
                is_guard=True,
            )
        else:
            name += " nsw"
    return Value(Number(cls), (frame.compute(name, primitive, a, b),))


def _is_small(value: Value, bits: int) -> bool:
    return _class(value) is bool or (
        is_known(value.type) and abs(known_value(value.type)) <= 2**bits  # type: ignore[arg-type]
    )


def _compare(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    classes = _class(left), _class(right)
    result = _checked_class(frame, function, left, right)
    common = _checked_class(frame, operator.mul, left, right)
    if float in classes and common is float:
        whole, real, relation = (left, right, function)
        if classes[0] is float:
            whole, real, relation = (right, left, MIRRORED[function])
        if _class(whole) is int and not _is_small(whole, 53):
            if not is_known(whole.type):
                return frame.run(arithmetic.compare_exactly, constant(relation), whole, real)
            return frame.run(arithmetic.compare_with_large, constant(relation), whole, real)
    elif all(kind_of(cls) != "f" for cls in classes) and (int in classes or kind_of(common) == "f"):
        return _compare_integers(frame, function, left, right, result)
    a, b = (frame.atom(cast(frame, each, common)) for each in (left, right))
    return Value(Number(result), (frame.compute(_test(function, common), "i1", a, b),))


def _test(function: Operator, cls: type) -> str:
    relation = _RELATIONS[function]
    if kind_of(cls) == "f":
        return "fcmp une" if relation == "ne" else f"fcmp o{relation}"
    sign = "" if relation in ("eq", "ne") else "s" if kind_of(cls) == "i" else "u"
    return f"icmp {sign}{relation}"


def _compare_integers(
    frame: Frame, function: Operator, left: Value, right: Value, result: type
) -> Value:
    """By value, whatever their classes."""
    wide = []
    for value, other in ((left, right), (right, left)):
        if is_known(value.type) and not fits_int64(number := int(known_value(value.type))):  # type: ignore[call-overload]
            if _class(other) is not np.uint64 or not 0 <= number < 2**64:
                return constant(result(function(*((number, 0) if value is left else (0, number)))))
            value = constant(np.uint64(number))
        wide.append(value if _class(value) is np.uint64 else cast(frame, value, int))
    a, b = map(frame.atom, wide)
    unsigned = [_class(each) is np.uint64 for each in wide]
    atom = frame.compute(_test(function, np.uint64 if any(unsigned) else int), "i1", a, b)
    if unsigned[0] != unsigned[1]:
        negative = frame.compute("icmp slt", "i1", b if unsigned[0] else a, ir.ZERO)
        answer = function(0, -1) if unsigned[0] else function(-1, 0)
        atom = frame.select(negative, ir.TRUE if answer else ir.FALSE, atom)
    return Value(Number(result), (atom,))


def unary(frame: Frame, function: Operator, value: Value) -> Value:
    if is_known(value.type):
        return constant(evaluate(frame, function, known_value(value.type)))
    with warnings.catch_warnings(action="ignore"):
        cls = _checked_class(frame, function, value)
    value, primitive = cast(frame, value, cls), PRIMITIVES[cls]
    if function is operator.pos:
        return value
    if function is operator.invert:
        ones = ir.literal(primitive, 1 if primitive == "i1" else -1)
        return Value(Number(cls), (frame.compute("xor", primitive, *value.atoms, ones),))
    if kind_of(cls) == "f":
        return Value(Number(cls), (frame.compute("fneg", primitive, *value.atoms),))
    return binary(frame, operator.sub, constant(cls(0)), value)


def supported(cls: type) -> type:
    """The class itself, if compiled code has numbers of it."""
    if cls not in PRIMITIVES:
        raise RefusedError(
            f"this gives {cls.__name__} numbers, which compiled code does not have.",
            "Convert the values to float32 or float64 first.",
        )
    return cls
