"""Emits the writing of a value into an array or a slot, checking its shape and range."""

from typing import Any, NamedTuple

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
    inlined,
    llvm_function,
    offset,
    refusal,
)
from vecconn.compiler.plan import Node
from vecconn.compiler.views import View


class Region(NamedTuple):
    """Part of an array, as LLVM values."""

    dtype: Any
    data: Any
    shape: list[Any]
    strides: list[Any]

    @classmethod
    def of(cls, context: Any, builder: Any, kind: Any, value: Any) -> "Region":
        array = context.make_array(kind)(context, builder, value)
        sizes = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))
        return cls(kind.dtype, array.data, *sizes)

    def at(self, builder: Any, index: Any) -> "Region":
        data = offset(builder, self.data, builder.mul(index, self.strides[0]))
        return Region(self.dtype, data, self.shape[1:], self.strides[1:])


def depth_of(kind: Any) -> int:
    if isinstance(kind, types.Optional):
        return depth_of(kind.type)
    if isinstance(kind, types.BaseTuple) and len(kind):
        return 1 + depth_of(kind[0])
    if not isinstance(kind, (*Number, types.Array, types.IntEnumMember)):
        raise refusal(f"A value of type {kind} cannot be stored as numbers.")
    return getattr(kind, "ndim", 0)


class Writer:
    def __init__(self, context: Any, builder: Any, where: Any, apart: Any, broadcast: bool) -> None:
        self.context, self.builder, self.broadcast = context, builder, broadcast
        self.where, self.apart = where.literal_value, apart.literal_value

    def fail_if(self, condition: Any, kind: type, message: str) -> None:
        fail_if(self.context, self.builder, condition, kind, message + self.where)

    def write(self, target: Region, kind: Any, value: Any) -> None:
        context, builder = self.context, self.builder
        if isinstance(kind, types.Optional):  # The cast raises on None.
            self.write(target, kind.type, context.cast(builder, value, kind, kind.type))
        elif isinstance(kind, types.Array):
            self._copy(target, Region.of(context, builder, kind, value))
        elif len(target.shape) > depth_of(kind):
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

    def _copy(self, target: Region, source: Region) -> None:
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

    def assign(self, target: Region, kind: Any, value: Any) -> None:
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
                for region in (target, Region.of(context, builder, kind, value))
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

    def _write_copy(self, target: Region, function: Any, kind: Any, value: Any) -> None:
        kind, value = call(self.context, self.builder, function, (kind,), [value])
        self.write(target, kind, value)
        self.context.nrt.decref(self.builder, kind, value)

    def _extent(self, region: Region) -> tuple[Any, Any]:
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
            for key, item_kind, index in parts_of(member, value_kind):
                self.assign_key(
                    View(kind.plan, member),
                    view,
                    key,
                    item_kind,
                    builder.extract_value(value, index),
                )
            return
        array = views.as_array(context, builder, kind.plan, view, member)._getvalue()
        target = Region.of(context, builder, views.array_type(member), array)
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


def parts_of(node: Node, kind: Any) -> list[tuple[Any, Any, int]]:
    """The key, type and position of each part of a tuple, or of a dict display."""
    if not isinstance(kind, types.BaseTuple):
        raise refusal(f"Write `{node.label}` part by part, or from a dict or tuple display.")
    keys = getattr(kind, "fields", None) and getattr(kind.instance_class, "keys", None)
    keys = keys or range(len(kind))
    if not node.marks and set(keys) != set(node.members):
        raise refusal(f"`{node.label}` needs the parts {list(node.members)}.")
    return [(key, kind[index], index) for index, key in enumerate(keys)]
