"""NumPy's universal functions and the operators of arrays. NumPy itself chooses the dtypes."""

import enum
import math
import operator
from collections.abc import Callable

import numpy as np

from vecconn.compiler.library import arithmetic, elementary, maths
from vecconn.compiler.library.arithmetic import is_real
from vecconn.compiler.library.arrays import core, creation, elementwise
from vecconn.compiler.library.arrays.core import Array, Operators, class_of_dtype, method
from vecconn.compiler.library.arrays.elementwise import Repeated, computed, defer
from vecconn.compiler.library.builtins import is_number
from vecconn.compiler.library.primitives import cast, fold, joined, known, machine, refuse
from vecconn.compiler.library.registry import Item, Value, implements, models
from vecconn.compiler.library.sequences import as_index
from vecconn.compiler.schema.forms import NUMBERS

Function = Callable[..., Value]
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def _on_doubles(function: Function) -> Function:
    def widened(*numbers: Item) -> Value:
        doubles: tuple[Item, ...] = ()
        for number in numbers:
            doubles = joined(doubles, (cast(number, np.float64),))
        return function(*doubles)

    return widened


def _rounding(instruction: str) -> Function:
    return lambda x: machine(type(x), instruction, x) if is_real(x) else x


def maximum(a: Value, b: Value) -> Value:
    return a if a > b or a != a else b


def minimum(a: Value, b: Value) -> Value:
    return a if a < b or a != a else b


def _sign(x: Value) -> Value:
    cls = type(x)
    return cls(1) if x > 0 else cast(-1, cls) if x < 0 else cls(0) if x == 0 else x


def _fmod(a: Value, b: Value) -> Value:
    if is_real(a):
        return elementary.fmod(cast(a, np.float64), cast(b, np.float64))
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def _log_add_exp(a: Value, b: Value) -> Value:
    return a + math.log(2) if a == b else maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


# What each ufunc does with numbers of the classes that NumPy has chosen.
_KERNELS: dict[np.ufunc, Function] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.mod: operator.mod},
    **{np.power: operator.pow, np.float_power: operator.pow, np.fmod: _fmod},
    **{np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor},
    **{np.left_shift: operator.lshift, np.right_shift: operator.rshift, np.invert: operator.invert},
    **{np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt},
    **{np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge},
    **{np.negative: operator.neg, np.positive: operator.pos, np.absolute: abs, np.fabs: abs},
    **{np.maximum: maximum, np.minimum: minimum, np.sign: _sign, np.sqrt: elementary.sqrt},
    **{np.floor: _rounding("floor"), np.ceil: _rounding("ceil"), np.rint: _rounding("rint")},
    np.trunc: _rounding("trunc to whole"),
    np.fmax: lambda a, b: a if a > b or b != b else b,
    np.fmin: lambda a, b: a if a < b or b != b else b,
    np.square: lambda x: x * x,
    np.logical_and: lambda a, b: bool(a) & bool(b),
    np.logical_or: lambda a, b: bool(a) | bool(b),
    np.logical_xor: lambda a, b: bool(a) ^ bool(b),
    np.logical_not: operator.not_,
    **{np.isnan: math.isnan, np.isinf: math.isinf, np.isfinite: math.isfinite},
    np.signbit: lambda x: math.copysign(1.0, x) < 0,
    np.copysign: lambda a, b: machine(type(a), "copysign", a, b),
    np.heaviside: lambda x, half: half if x == 0 else x if x != x else type(x)(x > 0),
    np.logaddexp: _log_add_exp,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (type(x)(math.pi) / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / type(x)(math.pi))),
    **{np.gcd: math.gcd, np.lcm: math.lcm},
    **{np.arctan2: _on_doubles(elementary.atan2), np.hypot: _on_doubles(elementary.hypot)},
    **{
        getattr(np, name): _on_doubles(function)
        for name, function in maths.FUNCTIONS.items()
        if hasattr(np, name) and name != "sqrt"
    },
}


def _kernel_of(ufunc: np.ufunc) -> Value:
    return _KERNELS.get(ufunc)


def _loop(ufunc: np.ufunc, *classes: type) -> tuple[np.dtype[np.generic], ...]:
    """The dtypes of a ufunc's operands and result. Python's numbers yield to NumPy's."""
    given = [cls if cls in (int, float) else np.dtype(cls) for cls in classes]
    if all(cls in (int, float) for cls in classes):
        given = [np.dtype(cls) for cls in classes]
    return ufunc.resolve_dtypes((*given, None))


def _common(*classes: type) -> np.dtype[np.generic]:
    return np.result_type(*(cls(0) if cls in (int, float) else np.dtype(cls) for cls in classes))


def _can_store(source: type, target: type) -> bool:
    return np.can_cast(source, target, "same_kind")


def operand(value: Value) -> Value:
    """A number or an array."""
    if isinstance(value, np.ndarray) or is_number(value):
        return value
    if value is None:
        raise TypeError("None is not a number")
    return creation.as_array(value)


def class_of(value: Value) -> Value:
    return value.element if isinstance(value, np.ndarray) else type(value)  # type: ignore[attr-defined]


def _source(value: Value, cls: type) -> Value:
    """An operand whose items are of a class, or can be cast to it."""
    return value if isinstance(value, np.ndarray) else Repeated(core.converted(value, cls))


def _as_given(value: Value) -> Value:
    return value if isinstance(value, np.ndarray) else Repeated(value)


def _unary(ufunc: np.ufunc, x: Value) -> Value:
    dtypes = fold(_loop, ufunc, class_of(x))
    cls, kernel = class_of_dtype(dtypes[0]), fold(_kernel_of, ufunc)
    result = class_of_dtype(dtypes[1])
    if not isinstance(x, np.ndarray):
        return cast(kernel(core.converted(x, cls)), result)
    return defer(lambda item: kernel(cast(item, cls)), (x,), result)


def _binary(ufunc: np.ufunc, a: Value, b: Value) -> Value:
    kernel = fold(_kernel_of, ufunc)
    if ufunc in _COMPARISONS:
        return defer(kernel, (_as_given(a), _as_given(b)), np.bool_)
    dtypes = fold(_loop, ufunc, class_of(a), class_of(b))
    left, right = class_of_dtype(dtypes[0]), class_of_dtype(dtypes[1])
    sources = _source(a, left), _source(b, right)
    found = defer(
        lambda x, y: kernel(cast(x, left), cast(y, right)), sources, class_of_dtype(dtypes[2])
    )
    # This one can raise, and must do so now.
    return computed(found) if ufunc is np.power and core.kind_of(left) == "i" else found


def apply(ufunc: np.ufunc, *given: Item) -> Value:
    """A ufunc's result, which may be deferred."""
    if fold(_kernel_of, ufunc) is None:
        refuse(f"`np.{fold(getattr, ufunc, '__name__')}` does not compile.")
    if len(given) == 1:
        return _unary(ufunc, operand(given[0]))
    return _binary(ufunc, operand(given[0]), operand(given[1]))


def _check_cast(cls: Value, out: Value) -> None:
    if not fold(_can_store, cls, out.element):
        raise TypeError("Cannot cast the result to the array's dtype with the rule 'same_kind'")


def store(out: Value, result: Value) -> Value:
    _check_cast(class_of(result), out)
    if isinstance(result, np.ndarray) and len(result.shape) > out.ndim:
        raise ValueError("the result has more axes than the array that it is stored in")
    elementwise.assign(out, result if isinstance(result, np.ndarray) else np.asarray(result))
    return out


@implements(np.copyto)
def copy_to(dst: Value, src: Value) -> None:
    is_weak = type(src) in (int, float)
    store(dst, core.converted(src, common_class(dst, src)) if is_weak else operand(src))


@models(np.ufunc)
class Ufunc:
    def __call__(self: Value, *given: Item, out: Value = None) -> Value:
        count = fold(getattr, self, "nin")
        if len(given) == count + 1:
            return store(given[-1], apply(self, *given[:-1]))
        if len(given) != count:
            raise TypeError("A ufunc was called with the wrong number of arguments")
        return computed(apply(self, *given)) if out is None else store(out, apply(self, *given))

    def outer(self: Value, a: Value, b: Value) -> Value:
        left, right = np.asarray(a), np.asarray(b)
        return self(left[(..., *(None,) * right.ndim)], right)

    def at(self: Value, a: Value, index: Item, b: Item) -> None:
        selection = a.selected(index)
        values = elementwise.fitted(np.asarray(b), selection.shape)

        def change(position: core.Shape) -> None:
            address = selection.address(position)
            a.memory[address] = self(a.memory[address], b if is_number(b) else values.at(position))

        core.each(selection.shape, change)


def _is_operand(value: Value) -> bool:
    is_member = isinstance(value, enum.Enum) and isinstance(value, (int, float))
    return (
        isinstance(value, np.ndarray) or is_number(value) or creation.is_nested(value) or is_member
    )


def _operate(ufunc: np.ufunc, a: Value, b: Value) -> Value:
    if _is_operand(a) and _is_operand(b):
        squares = ufunc is np.power and type(b) is int and known(b) and b == 2
        return apply(np.square, a) if squares else apply(ufunc, a, b)
    if ufunc in (np.equal, np.not_equal) and (b is None or isinstance(b, str)):
        return np.full(a.shape, ufunc is np.not_equal)
    if a is not None and b is not None and not isinstance(b, str):
        refuse("an operator between an array and this object does not compile.", "Give numbers.")
    return NotImplemented


def _add_operator(name: str, ufunc: np.ufunc) -> None:
    def forward(self: Value, other: Value) -> Value:
        return _operate(ufunc, self, other)

    def reflected(self: Value, other: Value) -> Value:
        return _operate(ufunc, other, self)

    def in_place(self: Value, other: Value) -> Value:
        if _is_operand(other):
            _check_cast(fold(_loop, ufunc, self.element, class_of(operand(other)))[-1], self)
        result = _operate(ufunc, self, other)
        return result if result is NotImplemented else store(self, result)

    setattr(Operators, f"__{name}__", forward)
    if ufunc not in _COMPARISONS:
        setattr(Operators, f"__r{name}__", reflected)
        setattr(Array, f"__i{name}__", in_place)


def _add_unary_operator(name: str, ufunc: np.ufunc) -> None:
    setattr(Array, f"__{name}__", lambda self: ufunc(self))


for _ufunc, _kernel in _KERNELS.items():
    _name = _kernel.__name__.rstrip("_")
    if _ufunc in (np.negative, np.positive, np.invert, np.absolute):
        _add_unary_operator(_name, _ufunc)
    elif _kernel.__module__ == "_operator" and _ufunc.nin == 2 and _ufunc is not np.float_power:
        _add_operator(_name, _ufunc)


def common_class(*values: Item) -> Value:
    """As `np.result_type`."""
    classes: tuple[Item, ...] = ()
    for value in values:
        classes = joined(classes, (class_of(value),))
    return class_of_dtype(fold(_common, *classes))


def _bound(bound: Value, cls: type, is_upper: bool) -> Value:
    """A Python integer beyond a class's range does not clip."""
    if bound is None:
        return None
    if type(bound) is int and core.kind_of(cls) in "iu" and arithmetic.bits_of(cls) < 64:
        limits = np.iinfo(cls)
        return min(bound, int(limits.max)) if is_upper else max(bound, int(limits.min))
    return operand(bound)


def _between(x: Value, low: Value, high: Value) -> Value:
    raised = low if x < low or low != low else x
    return high if raised > high or high != high else raised


def _clipped(a: Value, low: Value, high: Value) -> Value:
    if low is None or high is None:
        if low is None and high is None:
            return +a
        return apply(np.maximum, a, low) if high is None else apply(np.minimum, a, high)
    cls = common_class(a, low, high)
    sources = _source(a, cls), _source(low, cls), _source(high, cls)
    return defer(lambda x, y, z: _between(cast(x, cls), cast(y, cls), cast(z, cls)), sources, cls)


@method("clip", np.clip)
def clip(
    a: Value,
    a_min: Value = None,
    a_max: Value = None,
    out: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Value:
    given = cast(a, creation.promoted(type(a))) if is_number(a) else operand(a)
    low = _bound(a_min if min is None else min, class_of(given), False)
    high = _bound(a_max if max is None else max, class_of(given), True)
    result = _clipped(given, low, high)
    return computed(result) if out is None else store(out, result)


def _chosen(condition: Value, x: Value, y: Value) -> Value:
    cls = common_class(x, y)
    sources = _as_given(condition), _as_given(x), _as_given(y)
    chosen = defer(lambda c, a, b: cast(a if c else b, cls), sources, cls)
    return elementwise.evaluated(chosen, chosen.steps)


@implements(np.where)
def where(condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None and y is None:
        return np.nonzero(condition)
    return _chosen(operand(condition), operand(x), operand(y))


@method("round", np.round, np.around)
def rounded(a: Value, decimals: Value = 0) -> Value:
    given, digits = np.asarray(a), as_index(decimals)
    if core.kind_of(class_of(given)) == "b":
        refuse("rounding bools does not compile.", "Convert them to numbers first.")
    if core.kind_of(class_of(given)) != "f" and digits >= 0:
        return core.unwrapped(given.copy())
    scale = 10.0 ** abs(digits)
    result = np.rint(given * scale) / scale if digits >= 0 else np.rint(given / scale) * scale
    return core.unwrapped(np.asarray(result).astype(given.dtype, copy=False))


@implements(np.isclose)
def is_close(
    a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    x, y = operand(a), operand(b) * 1.0
    near = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | np.equal(x, y)
    return near | np.isnan(x) & np.isnan(y) if equal_nan else near


@implements(np.allclose)
def all_close(
    a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> bool:
    return bool(np.all(is_close(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Value, a2: Value) -> bool:
    if a1 is None or a2 is None:
        return a1 is a2
    a, b = np.asarray(a1), np.asarray(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return False
    return core.reduce_over(a.shape, lambda same, at: same & bool(a.at(at) == b.at(at)), True)  # type: ignore[attr-defined]


@implements(np.nan_to_num)
def nan_to_num(x: Value, *, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    given = np.array(x)
    if core.kind_of(given.dtype) == "f":  # type: ignore[arg-type]
        limits = np.finfo(given.dtype)
        missing, high, low = np.isnan(given), given == np.inf, given == -np.inf
        given[missing] = nan
        given[high] = limits.max if posinf is None else posinf
        given[low] = limits.min if neginf is None else neginf
    return core.unwrapped(given)


@models(*(cls for cls in NUMBERS if issubclass(cls, np.generic)))
class Scalar:
    """NumPy's scalars have the methods of arrays with no axes."""

    item = tolist = creation.as_python
    shape, ndim, size = (), 0, 1

    @property
    def dtype(self) -> Value:
        return np.dtype(type(self))

    def astype(self, dtype: Value) -> Value:
        return cast(self, class_of_dtype(dtype))

    def copy(self) -> Value:
        return self

    def is_integer(self: Value) -> bool:
        return float(self).is_integer()


def _add_scalar_method(name: str) -> None:
    def as_array_method(self: Value, *arguments: Item, **named: Item) -> Value:
        return getattr(np.asarray(self), name)(*arguments, **named)

    setattr(Scalar, name, as_array_method)


for _name in ("clip", "round", "sum", "max", "min", "mean", "any", "all", "reshape", "flatten"):
    _add_scalar_method(_name)
