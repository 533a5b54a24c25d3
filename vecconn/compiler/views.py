"""numba types for `self`, `out` and the other nodes of a plan.

A view is a pointer to a frame, which holds one pointer per column, and an agent's position. All
user code is inlined into the loop that owns the frame, so LLVM removes frames and views alike.
"""

import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import populate_array

from vecconn.compiler.emit import POINTER, WORD, fail_if, offset, refusal
from vecconn.compiler.plan import Column, Node, Plan
from vecconn.compiler.streams import STREAM
from vecconn.core.arguments import unknown_name


class View(types.IterableType):
    def __init__(self, plan: Plan, node: Node) -> None:
        self.plan, self.node = plan, node
        super().__init__(node.label)

    @property
    def key(self) -> Node:
        return self.node

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"view{id(self.node)}", ()

    @property
    def iterator_type(self) -> "ViewIterator":
        return ViewIterator(self)

    def member(self, key: Any) -> Column | Node:
        members = self.node.members
        if isinstance(key, int) and key < 0:
            key += len(members)
        if key in members:
            return members[key]
        known = [str(name) for name in members]
        if self.node.owner is not None:
            raise refusal(
                f"`self.{key}` is not a declared field of {self.plan.title}. Declare it in the "
                f"class, as `{key}: float` or with vecconn.array. Fields: {', '.join(known)}."
            )
        if self.node is self.plan.info:
            raise refusal(
                f"The info {key!r} is not declared. Add it to `info_space` in `initialize`."
            )
        raise refusal(unknown_name(f"part of `{self.node.label}`:", key, known))

    def type_of(self, member: Column | Node) -> Any:
        """What reading a member gives. Scalars widen, as they are Python numbers when plain."""
        if isinstance(member, Node):
            return View(self.plan, member)
        if member.role == "stream":
            return STREAM
        if len(member.shape) > member.by_agent:
            return array_type(member)
        if member.dtype == np.uint64 or member.dtype.kind == "b":
            return numba.from_dtype(member.dtype)
        return types.float64 if member.dtype.kind == "f" else types.int64


class ViewIterator(types.SimpleIteratorType):
    """Runs over agents, or over the parts of a Tuple space if they are of one type."""

    def __init__(self, view: View) -> None:
        self.view = view
        kinds = {view.type_of(member) for member in view.node.members.values()}
        if len(kinds) != 1 or 0 not in view.node.members:
            raise refusal(f"Index `{view.node.label}` part by part: they are unlike.")
        super().__init__(f"iter({view.mangling_args[0]})", kinds.pop())


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: View) -> None:
        super().__init__(manager, kind, [("frame", types.voidptr), ("agent", types.int64)])


@register_model(ViewIterator)
class _IteratorModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewIterator) -> None:
        index = types.EphemeralPointer(types.int64)
        super().__init__(manager, kind, [("view", kind.view), ("index", index)])


def make_view(builder: Any, frame: Any, agent: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(frame, POINTER), agent])


def array_type(column: Column) -> Any:
    ndim = len(column.shape) - column.by_agent
    return types.Array(numba.from_dtype(column.dtype), ndim, "C", readonly=column.role in _READ)


_READ = ("input", "whole")


def address(builder: Any, plan: Plan, view: Any, column: Column, agent: Any = None) -> Any:
    """Where this env's entry of a column lies; one agent's part if it has one per agent."""
    frame = builder.bitcast(builder.extract_value(view, 0), POINTER.as_pointer())
    pointer = builder.load(builder.gep(frame, [WORD(list(plan.columns).index(column.name))]))
    if not column.by_agent or column.shape[0] == 1:
        return pointer
    agent = builder.extract_value(view, 1) if agent is None else agent
    return offset(builder, pointer, builder.mul(agent, WORD(agent_bytes(column))))


def agent_bytes(column: Column) -> int:
    return column.size // column.shape[0] * column.dtype.itemsize


def as_array(context: Any, builder: Any, plan: Plan, view: Any, column: Column) -> Any:
    """A member as an array of `array_type(column)` that owns nothing."""
    shape = [WORD(size) for size in column.shape[column.by_agent :]]
    if -1 in column.shape:
        sizes = address(builder, plan, view, plan.columns[f"{column.name}.shape"])
        sizes = builder.bitcast(sizes, WORD.as_pointer())
        shape = [builder.load(builder.gep(sizes, [WORD(axis)])) for axis in range(len(shape))]
    strides: list[Any] = []
    stride = WORD(column.dtype.itemsize)
    for size in reversed(shape):
        strides.insert(0, stride)
        stride = builder.mul(stride, size)
    array = context.make_array(array_type(column))(context, builder)
    data = builder.bitcast(address(builder, plan, view, column), array.data.type)
    populate_array(array, data, shape, strides, WORD(column.dtype.itemsize), None)
    return array


def read(context: Any, builder: Any, kind: View, view: Any, member: Column | Node) -> Any:
    if isinstance(member, Node):
        return view
    if member.role == "stream":
        return address(builder, kind.plan, view, member)
    if len(member.shape) > member.by_agent:
        return as_array(context, builder, kind.plan, view, member)._getvalue()
    stored = numba.from_dtype(member.dtype)
    pointer = address(builder, kind.plan, view, member)
    pointer = builder.bitcast(pointer, context.get_data_type(stored).as_pointer())
    value = context.unpack_value(builder, stored, pointer)
    return context.cast(builder, value, stored, kind.type_of(member))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = View

    def generic_resolve(self, kind: View, name: str) -> Any:
        return kind.type_of(kind.member(name))


@lower_getattr_generic(View)
def _get_attribute(context: Any, builder: Any, kind: View, view: Any, name: str) -> Any:
    return read(context, builder, kind, view, kind.member(name))


def _for_agent(context: Any, builder: Any, kind: View, view: Any, agent: Any) -> Any:
    view = make_view(builder, builder.extract_value(view, 0), agent)
    return read(context, builder, kind, view, kind.member(0))


@infer_global(operator.getitem)
class _Index(AbstractTemplate):
    prefer_literal = True

    def generic(self, kinds: Any, keywords: Any) -> Any:
        kind, index = kinds
        if not isinstance(kind, View):
            return None
        if kind.node.agents and isinstance(index, types.Integer):
            return kind.type_of(kind.member(0))(kind, types.int64)
        if not isinstance(index, types.Literal):
            return None
        if kind.node.agents and index.literal_value not in kind.node.agents:
            raise refusal(unknown_name("agent", index.literal_value, kind.node.agents))
        return kind.type_of(kind.member(0 if kind.node.agents else index.literal_value))(*kinds)


@lower_builtin(operator.getitem, View, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (kind, index_kind), (view, index) = signature.args, values
    agents = kind.node.agents
    if not agents:
        return read(context, builder, kind, view, kind.member(index_kind.literal_value))
    if isinstance(index_kind, types.StringLiteral):
        index = WORD(agents.index(index_kind.literal_value))
    index = wrap_index(builder, index, WORD(len(agents)))
    outside = builder.icmp_unsigned(">=", index, WORD(len(agents)))
    message = f"`{kind.node.label}` was indexed past its {len(agents)} agents"
    fail_if(context, builder, outside, IndexError, message)
    return _for_agent(context, builder, kind, view, index)


def wrap_index(builder: Any, index: Any, size: Any) -> Any:
    return builder.select(builder.icmp_signed("<", index, WORD(0)), builder.add(index, size), index)


def _length(kind: View) -> int:
    return len(kind.node.agents or kind.node.members)


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, kinds: Any, keywords: Any) -> Any:
        return types.int64(*kinds) if isinstance(kinds[0], View) else None


@lower_builtin(len, View)
def _get_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return WORD(_length(signature.args[0]))


@lower_builtin("getiter", View)
def _get_iterator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    iterator = context.make_helper(builder, signature.return_type)
    iterator.view, iterator.index = values[0], cgutils.alloca_once_value(builder, WORD(0))
    return iterator._getvalue()


@lower_builtin("iternext", ViewIterator)
@iternext_impl(RefType.BORROWED)
def _next(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    kind = signature.args[0].view
    iterator = context.make_helper(builder, signature.args[0], values[0])
    index = builder.load(iterator.index)
    more = builder.icmp_signed("<", index, WORD(_length(kind)))
    result.set_valid(more)
    with builder.if_then(more):
        if kind.node.agents:
            item = _for_agent(context, builder, kind, iterator.view, index)
        else:
            item = read(context, builder, kind, iterator.view, kind.member(0))
            for position in range(1, _length(kind)):
                other = read(context, builder, kind, iterator.view, kind.member(position))
                item = builder.select(builder.icmp_signed("==", index, WORD(position)), other, item)
        result.yield_(item)
        builder.store(builder.add(index, WORD(1)), iterator.index)
