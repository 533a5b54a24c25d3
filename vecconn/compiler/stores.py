"""Checked reads and writes. `rewrite` puts these in place of Python's own operations.

Each takes `where`, the user's line as a string literal, for its messages.
"""

import operator
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils

from vecconn.compiler import views
from vecconn.compiler.emit import (
    BYTE,
    WORD,
    Number,
    call,
    fail_if,
    forward,
    inlined,
    llvm_function,
    offset,
    primitive,
    procedure,
    refusal,
    resolve,
)
from vecconn.compiler.plan import Column, Node
from vecconn.compiler.views import View


class _Region(NamedTuple):
    """Part of an array, as LLVM values."""

    dtype: Any
    data: Any
    shape: list[Any]
    strides: list[Any]

    @classmethod
    def of(cls, context: Any, builder: Any, kind: Any, value: Any) -> "_Region":
        array = context.make_array(kind)(context, builder, value)
        sizes = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))
        return cls(kind.dtype, array.data, *sizes)

    def at(self, builder: Any, index: Any) -> "_Region":
        data = offset(builder, self.data, builder.mul(index, self.strides[0]))
        return _Region(self.dtype, data, self.shape[1:], self.strides[1:])


def _depth(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple) and len(kind):
        return 1 + _depth(kind[0])
    if not isinstance(kind, (*Number, types.Array, types.IntEnumMember)):
        raise refusal(f"A value of type {kind} cannot be stored as numbers.")
    return getattr(kind, "ndim", 0)


class _Writer:
    def __init__(self, context: Any, builder: Any, where: Any, apart: Any, broadcast: bool) -> None:
        self.context, self.builder, self.broadcast = context, builder, broadcast
        self.where, self.apart = where.literal_value, apart.literal_value

    def fail_if(self, condition: Any, kind: type, message: str) -> None:
        fail_if(self.context, self.builder, condition, kind, message + self.where)

    def write(self, target: _Region, kind: Any, value: Any) -> None:
        context, builder = self.context, self.builder
        if isinstance(kind, types.Array):
            self._copy(target, _Region.of(context, builder, kind, value))
        elif len(target.shape) > _depth(kind):
            with cgutils.for_range(builder, target.shape[0]) as loop:
                self.write(target.at(builder, loop.index), kind, value)
        elif isinstance(kind, types.BaseTuple):
            self._check_size(builder.icmp_signed("!=", target.shape[0], WORD(len(kind))))
            for index, item in enumerate(cgutils.unpack_tuple(builder, value)):
                self.write(target.at(builder, WORD(index)), kind[index], item)
        else:
            converted = self._convert(value, kind, target.dtype)
            context.pack_value(builder, target.dtype, converted, target.data)

    def _check_size(self, wrong: Any) -> None:
        self.fail_if(
            wrong, ValueError, "The value has another shape than the array it is stored in"
        )

    def _copy(self, target: _Region, source: _Region) -> None:
        builder = self.builder
        if not target.shape:
            value = self.context.unpack_value(builder, source.dtype, source.data)
            self.write(target, source.dtype, value)
            return
        if len(source.shape) < len(target.shape):
            source = source._replace(shape=[WORD(1), *source.shape], strides=[0, *source.strides])
            repeats = cgutils.true_bit
        else:
            repeats = builder.icmp_signed("==", source.shape[0], WORD(1 if self.broadcast else -1))
            differs = builder.icmp_signed("!=", source.shape[0], target.shape[0])
            self._check_size(builder.and_(differs, builder.not_(repeats)))
        stride = builder.select(repeats, WORD(0), source.strides[0] or WORD(0))
        source = source._replace(strides=[stride, *source.strides[1:]])
        with cgutils.for_range(builder, target.shape[0]) as loop:
            self._copy(target.at(builder, loop.index), source.at(builder, loop.index))

    def _convert(self, value: Any, kind: Any, dtype: Any) -> Any:
        """Cast, and raise if more than float precision is lost."""
        context, builder = self.context, self.builder
        plain = getattr(kind, "dtype", None) or types.unliteral(kind)
        value = context.cast(builder, value, kind, plain)
        if isinstance(dtype, types.Integer) and isinstance(plain, types.Float):
            name = (
                f"llvm.fpto{'s' if dtype.signed else 'u'}i.sat.i{dtype.bitwidth}.f{plain.bitwidth}"
            )
            converted = llvm_function(builder, name, context.get_value_type(dtype), value)
            back = context.cast(builder, converted, dtype, plain)
            lost = builder.fcmp_unordered("!=", back, value)
            self.fail_if(lost, ValueError, f"A float that {dtype} cannot hold was stored")
            return converted
        converted = context.cast(builder, value, plain, dtype)
        narrows = isinstance(dtype, types.Integer) and isinstance(plain, types.Integer)
        if narrows and dtype.bitwidth < plain.bitwidth:
            lost = builder.icmp_signed("!=", context.cast(builder, converted, dtype, plain), value)
            self.fail_if(lost, OverflowError, f"An integer that {dtype} cannot hold was stored")
        return converted

    def assign(self, target: _Region, kind: Any, value: Any) -> None:
        """`write`, for a source that may be a list or may overlap the target."""
        context, builder = self.context, self.builder
        if isinstance(kind, types.List):
            self._write_copy(target, _listed, kind, value)
        elif (
            isinstance(kind, types.Array)
            and kind.dtype == target.dtype
            and kind.ndim
            and not self.apart
        ):
            (low, high), (other_low, other_high) = (
                self._extent(region)
                for region in (target, _Region.of(context, builder, kind, value))
            )
            overlaps = builder.and_(
                builder.icmp_unsigned("<=", low, other_high),
                builder.icmp_unsigned("<=", other_low, high),
            )
            with builder.if_else(overlaps, likely=False) as (then, otherwise):
                with then:
                    self._write_copy(target, _copied, kind, value)
                with otherwise:
                    self.write(target, kind, value)
        else:
            self.write(target, kind, value)

    def _write_copy(self, target: _Region, function: Any, kind: Any, value: Any) -> None:
        kind, value = call(self.context, self.builder, function, (kind,), [value])
        self.write(target, kind, value)
        self.context.nrt.decref(self.builder, kind, value)

    def _extent(self, region: _Region) -> tuple[Any, Any]:
        builder = self.builder
        low = high = builder.ptrtoint(region.data, WORD)
        for size, stride in zip(region.shape, region.strides, strict=True):
            span = builder.mul(builder.sub(size, WORD(1)), stride)
            down = builder.select(builder.icmp_signed("<", span, WORD(0)), span, WORD(0))
            low, high = builder.add(low, down), builder.add(high, builder.sub(span, down))
        return low, high

    def assign_member(
        self, kind: View, view: Any, member: Any, value_kind: Any, value: Any
    ) -> None:
        context, builder = self.context, self.builder
        if isinstance(member, Node):
            for key, item_kind, index in _parts(member, value_kind):
                self.assign_key(
                    View(kind.plan, member),
                    view,
                    key,
                    item_kind,
                    builder.extract_value(value, index),
                )
            return
        array = views.as_array(context, builder, kind.plan, view, member)._getvalue()
        target = _Region.of(context, builder, views.array_type(member), array)
        self.assign(target, value_kind, value)

    def assign_key(self, kind: View, view: Any, key: Any, value_kind: Any, value: Any) -> None:
        self.assign_member(kind, view, kind.member(key), value_kind, value)
        if mark := kind.node.marks.get(key):
            self.builder.store(BYTE(1), views.address(self.builder, kind.plan, view, mark))


@inlined
def _copied(array: Any) -> Any:
    return array.copy()


@inlined
def _listed(items: Any) -> Any:
    return np.array(items)


def _parts(node: Node, kind: Any) -> list[tuple[Any, Any, int]]:
    """The key, type and position of each part of a tuple, or of a dict display."""
    if not isinstance(kind, types.BaseTuple):
        raise refusal(f"Write `{node.label}` part by part, or from a dict or tuple display.")
    keys = getattr(kind, "fields", None) and getattr(kind.instance_class, "keys", None)
    keys = keys or range(len(kind))
    if not node.marks and set(keys) != set(node.members):
        raise refusal(f"`{node.label}` needs the parts {list(node.members)}.")
    return [(key, kind[index], index) for index, key in enumerate(keys)]


def _check_member(kind: View, member: Column | Node, value: Any) -> None:
    if isinstance(member, Node):
        inner = View(kind.plan, member)
        for key, item, _ in _parts(member, value):
            _check_member(inner, inner.member(key), item)
        return
    if member.role in ("input", "whole", "stream"):
        raise refusal(f"`{member.name}` is read-only. Keep what changes in a field.")
    ndim = 1 if isinstance(value, types.List) else _depth(value)
    if ndim != len(member.shape) - member.by_agent:
        raise refusal(
            f"`{member.name}` has shape {member.shape[member.by_agent :]}, but the value has "
            f"{ndim} dimensions. To fill an array, assign to `[:]`."
        )
    is_field = member.name.startswith("self.") and not ndim
    if is_field and member.dtype.kind != "f" and isinstance(value, types.Float):
        raise refusal(
            f"A float is stored in the {member.dtype} field `{member.name}`. "
            "Convert it with int(), or annotate the field as float."
        )


@primitive
def set_attribute(typing: Any, target: Any, name: Any, value: Any, apart: Any, where: Any) -> Any:
    if not isinstance(target, View):
        raise refusal(f"Attributes of {target} cannot be set.")
    if not isinstance(name, types.Literal):
        return None
    key = name.literal_value
    if key in target.plan.env._structural and target.node.owner is target.plan.env:
        raise refusal(
            f"`self.{key}` is structural, since `__init__`, `initialize` or an array's shape reads "
            "it, so it cannot change. Copy it into a state field."
        )
    _check_member(target, target.member(key), value)

    def body(context: Any, builder: Any, view: Any, _: Any, item: Any, *__: Any) -> None:
        _Writer(context, builder, where, apart, broadcast=False).assign_key(
            target, view, key, value, item
        )

    return procedure(body, target, name, value, apart, where)


def _is_basic(index: Any) -> bool:
    parts = index if isinstance(index, types.BaseTuple) else [index]
    return all(isinstance(p, types.Integer | types.SliceType | types.EllipsisType) for p in parts)


@primitive
def set_item(typing: Any, target: Any, index: Any, value: Any, apart: Any, where: Any) -> Any:
    """`apart` says that the value is known not to overlap the target."""
    if isinstance(target, View):
        return set_attribute._defn(typing, target, index, value, apart, where)
    if isinstance(target, types.Array) and not target.mutable:
        raise refusal(
            "This array is read-only: it is an action, shared data or a constant. Copy it, or "
            "declare it with vecconn.array so that each env has its own."
        )
    if not (isinstance(target, types.Array) and _is_basic(index)):
        return forward(typing, operator.setitem, (target, index, value), apart, where)
    index = types.unliteral(index)
    selected = resolve(typing, operator.getitem, (target, index))[1].return_type
    if (1 if isinstance(value, types.List) else _depth(value)) > getattr(selected, "ndim", 0):
        raise refusal(
            "The value has more dimensions than the place it is stored in. Index it, as in `[0]`."
        )

    def body(context: Any, builder: Any, array: Any, position: Any, item: Any, *_: Any) -> None:
        writer = _Writer(context, builder, where, apart, broadcast=True)
        if isinstance(selected, types.Array):
            part = call(context, builder, operator.getitem, (target, index), (array, position))[1]
            writer.assign(_Region.of(context, builder, selected, part), value, item)
            context.nrt.decref(builder, selected, part)
            return
        region = _Region.of(context, builder, target, array)
        for each in _integer_indices(context, builder, target, array, index, position).values():
            region = region.at(builder, each)
        writer.write(region, value, item)

    return procedure(body, target, index, value, apart, where)


def _integer_indices(
    context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any
) -> dict[int, Any]:
    """The integer indices by axis, with negative ones wrapped."""
    shape = _Region.of(context, builder, kind, array).shape
    parts = [(index_kind, index)]
    if isinstance(index_kind, types.BaseTuple):
        parts = list(zip(index_kind, cgutils.unpack_tuple(builder, index), strict=True))
    found, axis = {}, 0
    for part, value in parts:
        if isinstance(part, types.Integer):
            value = context.cast(builder, value, part, types.int64)
            found[axis] = views.wrap_index(builder, value, shape[axis])
        axis += len(shape) - len(parts) + 1 if isinstance(part, types.EllipsisType) else 1
    return found


def _check_bounds(
    context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any, where: Any
) -> None:
    shape = _Region.of(context, builder, kind, array).shape
    for axis, value in _integer_indices(context, builder, kind, array, index_kind, index).items():
        outside = builder.icmp_unsigned(">=", value, shape[axis])
        message = f"An index is out of range for axis {axis}{where.literal_value}"
        fail_if(context, builder, outside, IndexError, message)


@primitive
def check_index(typing: Any, target: Any, index: Any, where: Any) -> Any:
    """numba's own check, which stays on for fancy indices, does not name the line."""

    def body(context: Any, builder: Any, array: Any, position: Any, _: Any) -> None:
        if isinstance(target, types.Array) and _is_basic(index):
            _check_bounds(context, builder, target, array, index, position, where)

    return procedure(body, target, index, where)


@primitive
def look_up(typing: Any, items: Any, index: Any, table: Any, where: Any) -> Any:
    """`MOVES[action]` as a load from a table. numba would jump, and be mispredicted."""
    if not isinstance(index, types.Integer):
        return forward(typing, operator.getitem, (items, index), table, where)
    result = types.unliteral(items[0])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, position, array, _ = values
        _check_bounds(context, builder, table, array, index, position, where)
        (position,) = _integer_indices(context, builder, table, array, index, position).values()
        entry = _Region.of(context, builder, table, array).at(builder, position)
        if table.ndim == 1:
            return context.unpack_value(builder, table.dtype, entry.data)
        parts = [entry.at(builder, WORD(part)).data for part in range(len(result))]
        return context.make_tuple(
            builder, result, [context.unpack_value(builder, table.dtype, each) for each in parts]
        )

    return result(items, index, table, where), emit


@primitive
def check_divisor(typing: Any, dividend: Any, divisor: Any, where: Any) -> Any:
    def body(context: Any, builder: Any, _: Any, value: Any, __: Any) -> None:
        if all(isinstance(kind, types.Integer | types.Boolean) for kind in (dividend, divisor)):
            message = f"An integer is divided by zero{where.literal_value}"
            fail_if(context, builder, cgutils.is_null(builder, value), ZeroDivisionError, message)

    return procedure(body, dividend, divisor, where)


@primitive
def check_whole(typing: Any, value: Any, where: Any) -> Any:
    """Before a float becomes an integer: NaN or an overflow would give any index at all."""

    def body(context: Any, builder: Any, number: Any, _: Any) -> None:
        if isinstance(value, types.Float):
            size = llvm_function(builder, f"llvm.fabs.f{value.bitwidth}", number.type, number)
            outside = builder.fcmp_unordered(">=", size, number.type(2.0**63))
            message = f"NaN or a huge float is converted to an integer{where.literal_value}"
            fail_if(context, builder, outside, ValueError, message)

    return procedure(body, value, where)


@primitive
def uniform_tuple(typing: Any, items: Any, dtype: Any) -> Any:
    """A list display that is only read, as a tuple of one type. It allocates nothing."""
    kind = typing.unify_types(*map(types.unliteral, items))
    if not isinstance(dtype, types.NoneType):
        kind = numba.core.typing.npydecl.parse_dtype(dtype)
    nested = not all(isinstance(item, Number) for item in items)
    if kind is None or (nested and not isinstance(dtype, types.NoneType)):
        result = items
    else:
        result = types.UniTuple(kind, len(items))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = context.cast(builder, values[0], items, result)
        context.nrt.incref(builder, result, value)
        return value

    return result(items, dtype), emit
