"""Checked reads and writes. `rewrite` puts these in place of Python's own operations.

Each takes `where`, the user's line as a string literal, for its messages.
"""

import operator
from typing import Any

import numba
from numba import types
from numba.core import cgutils

from vecconn.compiler import views
from vecconn.compiler.emit import (
    WORD,
    Number,
    call,
    fail_if,
    forward,
    llvm_function,
    primitive,
    procedure,
    refusal,
    resolve,
)
from vecconn.compiler.plan import Column, Node
from vecconn.compiler.views import View
from vecconn.compiler.writer import Region, Writer, depth_of, parts_of


def _check_member(kind: View, member: Column | Node, value: Any) -> None:
    if isinstance(member, Node):
        inner = View(kind.plan, member)
        for key, item, _ in parts_of(member, value):
            _check_member(inner, inner.member(key), item)
        return
    if member.role in ("input", "whole", "stream"):
        raise refusal(f"`{member.name}` is read-only. Keep what changes in a field.")
    ndim = 1 if isinstance(value, types.List) else depth_of(value)
    if ndim != len(member.shape) - member.by_agent:
        raise refusal(
            f"`{member.name}` has shape {member.shape[member.by_agent :]}, but the value has "
            f"{ndim} dimensions. To fill an array, assign to `[:]`."
        )
    is_field = member.name.startswith("self.") and not ndim
    if (
        is_field
        and member.dtype.kind != "f"
        and isinstance(getattr(value, "type", value), types.Float)
    ):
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
        Writer(context, builder, where, apart, broadcast=False).assign_key(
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
    if (1 if isinstance(value, types.List) else depth_of(value)) > getattr(selected, "ndim", 0):
        raise refusal(
            "The value has more dimensions than the place it is stored in. Index it, as in `[0]`."
        )

    def body(context: Any, builder: Any, array: Any, position: Any, item: Any, *_: Any) -> None:
        writer = Writer(context, builder, where, apart, broadcast=True)
        if isinstance(selected, types.Array):
            part = call(context, builder, operator.getitem, (target, index), (array, position))[1]
            writer.assign(Region.of(context, builder, selected, part), value, item)
            context.nrt.decref(builder, selected, part)
            return
        region = Region.of(context, builder, target, array)
        for each in _integer_indices(context, builder, target, array, index, position).values():
            region = region.at(builder, each)
        writer.write(region, value, item)

    return procedure(body, target, index, value, apart, where)


def _integer_indices(
    context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any
) -> dict[int, Any]:
    """The integer indices by axis, with negative ones wrapped."""
    shape = Region.of(context, builder, kind, array).shape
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
    shape = Region.of(context, builder, kind, array).shape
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
        entry = Region.of(context, builder, table, array).at(builder, position)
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
def check_exponent(typing: Any, base: Any, exponent: Any, where: Any) -> Any:
    """Python gives a float there, and numba gives zero."""

    def body(context: Any, builder: Any, _: Any, value: Any, __: Any) -> None:
        if all(isinstance(kind, types.Integer) for kind in (base, exponent)) and exponent.signed:
            negative = builder.icmp_signed("<", value, value.type(0))
            message = f"An integer has a negative power; make it a float{where.literal_value}"
            fail_if(context, builder, negative, ValueError, message)

    return procedure(body, base, exponent, where)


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
