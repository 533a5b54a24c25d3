"""The functions whose IR is emitted directly: Python's that are about types, and the primitives."""

import functools
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import RUN_AS_PYTHON, RefusedError
from vecconn.compiler.frontend import attributes, calls, numbers, operators
from vecconn.compiler.frontend.calls import INTRINSICS, Intrinsic
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.program import Body, PythonCall
from vecconn.compiler.frontend.types import (
    INT,
    PRIMITIVES,
    UNBOUND,
    Component,
    Constant,
    Member,
    Memory,
    Number,
    Origin,
    Reference,
    Struct,
    Type,
    Union,
    class_of,
    is_known,
    known_value,
    loosened,
    name_of,
    number_class,
    tuple_items,
)
from vecconn.compiler.frontend.values import UnreachableError, Value, boolean, constant, struct
from vecconn.compiler.kernel import PYTHON_ERRORS, Failure
from vecconn.compiler.library import exceptions, functions, primitives, registry, syntax
from vecconn.compiler.schema.nodes import ITEM
from vecconn.compiler.world import is_ours

NONE = constant(None)


def intrinsic(*functions_: object) -> Callable[[Intrinsic], Intrinsic]:
    def register(handler: Intrinsic) -> Intrinsic:
        INTRINSICS.update({id(function): handler for function in functions_})
        return handler

    return register


def _given(value: Value, what: str = "this argument") -> Any:
    """The Python object behind a constant."""
    if not is_known(value.type):
        raise RefusedError(
            f"{what} must be known before the code runs.",
            "Use a constant, or an `if` on each case.",
        )
    return known_value(value.type)


def _site(value: Value) -> Reference:
    assert isinstance(value.type, Reference)
    return value.type


def _index(frame: Frame, value: Value) -> ir.Atom:
    if value.type.kind is not int:
        value = frame.dispatch(value, lambda each: numbers.cast(frame, each, int))
    return frame.atom(value)


# Operators.


def _register_operators() -> None:
    for function in operators.BY_SYMBOL.values():
        INTRINSICS[id(function)] = functools.partial(_binary, function)
    for unary in (operator.neg, operator.pos, operator.invert):
        INTRINSICS[id(unary)] = functools.partial(_unary, unary)


def _binary(function: numbers.Operator, frame: Frame, left: Value, right: Value) -> Value:
    result = operators.binary(frame, function, left, right)
    return result if number_class(result.type) else frame.run(syntax.computed, result)


def _unary(function: numbers.Operator, frame: Frame, operand: Value) -> Value:
    return operators.unary(frame, function, operand)


_register_operators()
intrinsic(operator.truth)(operators.truth)
intrinsic(operator.not_)(operators.is_false)
intrinsic(operator.is_)(operators.is_same)


@intrinsic(bool)
def _bool(frame: Frame, value: Value = NONE) -> Value:
    return operators.truth(frame, value)


@intrinsic(len)
def _len(frame: Frame, sized: Value) -> Value:
    if (items := tuple_items(sized.type)) is not None:
        return constant(len(items))
    if isinstance(sized.type, Constant) and type(sized.type.value) is str:
        return constant(len(sized.type.value))
    return operators.protocol(frame, "__len__", "has no len()", sized)


@intrinsic(operator.getitem)
def _get_item(frame: Frame, container: Value, key: Value) -> Value:
    is_tuple = tuple_items(container.type) is not None
    if is_tuple and isinstance(key.type, Constant) and type(key.type.value) is int:
        return numbers.evaluate(frame, operator.getitem, container.items(), key.type.value)  # type: ignore[return-value]
    return operators.protocol(frame, "__getitem__", "is not subscriptable", container, key)


@intrinsic(operator.setitem)
def _set_item(frame: Frame, container: Value, key: Value, item: Value) -> Value:
    problem = "does not support item assignment"
    return operators.protocol(frame, "__setitem__", problem, container, key, item)


@intrinsic(operator.delitem)
def _delete_item(frame: Frame, container: Value, key: Value) -> Value:
    return operators.protocol(frame, "__delitem__", "does not support deletion", container, key)


@intrinsic(slice)
def _slice(frame: Frame, *bounds: Value) -> Value:
    start, stop, step = (NONE, bounds[0], NONE) if len(bounds) == 1 else (*bounds, NONE)[:3]
    return struct(registry.MODELS[slice], [start, stop, step])


# Classes and attributes.


@intrinsic(isinstance)
def _isinstance(frame: Frame, value: Value, classes: Value) -> Value:
    def test(pair: list[Value]) -> Value:
        member, wanted = pair[0], _given(pair[1], "the class")
        head = getattr(member.type, "head", None)
        if head is exceptions.Caught:
            listed = wanted if isinstance(wanted, tuple) else (wanted,)
            if all(issubclass(each, BaseException) for each in listed):
                return boolean(frame.block.add(ir.IsInstance(listed), "i1", *member.atoms))
        if head is exceptions.Raised and not frame.is_library:
            return constant(issubclass(_given(member.items()[0]), wanted))
        if frame.is_library and head in registry.STRUCTS and issubclass(head, wanted):  # type: ignore[arg-type]
            return constant(True)
        return constant(numbers.evaluate(frame, issubclass, class_of(member.type), wanted))

    return frame.dispatch_all([value, classes], test)


@intrinsic(issubclass)
def _issubclass(frame: Frame, cls: Value, classes: Value) -> Value:
    return frame.dispatch_all(
        [cls, classes],
        lambda pair: constant(numbers.evaluate(frame, issubclass, *map(_given, pair))),
    )


@intrinsic(type)
def _type(frame: Frame, value: Value) -> Value:
    def of(member: Value) -> Value:
        if class_of(member.type) in (exceptions.Caught, exceptions.Raised):
            raise RefusedError("`type` of an exception does not compile.", "Use `isinstance`.")
        return constant(class_of(member.type))

    return frame.dispatch(value, of)


@intrinsic(callable)
def _callable(frame: Frame, value: Value) -> Value:
    return frame.dispatch(value, lambda each: constant("__call__" in dir(class_of(each.type))))


@intrinsic(super)
def _super(frame: Frame, cls: Value, receiver: Value) -> Value:
    return frame.dispatch(receiver, lambda each: struct(functions.Parent, [cls, each]))


@intrinsic(getattr)
def _getattr(frame: Frame, owner: Value, name: Value, default: Value | None = None) -> Value:
    known = _given(name, "the attribute's name")
    if default is None:
        return frame.get_attribute(owner, known)
    found = frame.dispatch(owner, lambda each: attributes.find(frame, each, known))
    return frame.dispatch(found, lambda each: default if each.type is UNBOUND else each)


@intrinsic(hasattr)
def _hasattr(frame: Frame, owner: Value, name: Value) -> Value:
    known = _given(name, "the attribute's name")

    def test(member: Value) -> Value:
        cls = class_of(member.type)
        if number_class(member.type) or (cls in registry.MODELS and not frame.is_library):
            return constant(hasattr(cls, known))
        if frame.is_library:
            found = attributes.class_attribute(frame, member.type, known)
            return constant(found not in (attributes.MISSING, None, vars(object).get(known)))
        held = attributes.find(frame, member, known)
        return frame.dispatch(held, lambda each: constant(each.type is not UNBOUND))

    return frame.dispatch(owner, test)


def _assign(hooked: bool, frame: Frame, owner: Value, name: Value, value: Value) -> Value:
    def assign(member: Value) -> Value:
        attributes.assign(frame, member, _given(name, "the attribute's name"), value, hooked)
        return NONE

    return frame.dispatch(owner, assign)


intrinsic(setattr)(functools.partial(_assign, True))
intrinsic(object.__setattr__)(functools.partial(_assign, False))


@intrinsic(object.__init__)
def _object_init(frame: Frame, instance: Value) -> Value:
    return NONE


# Constants, and Python.


@intrinsic(primitives.known)
def _known(frame: Frame, value: Value) -> Value:
    return constant(is_known(value.type))


@intrinsic(primitives.dynamic)
def _dynamic(frame: Frame, value: Value) -> Value:
    return Value(loosened(value.type), frame.convert(value, loosened(value.type)))


@intrinsic(primitives.fold)
def _fold(frame: Frame, function: Value, *constants: Value) -> Value:
    def run(given: list[Value]) -> Value:
        return frame.lift(numbers.evaluate(frame, *map(_given, given)), Origin("a constant"))

    return frame.dispatch_all([function, *constants], run)


@intrinsic(primitives.refuse)
def _refuse(frame: Frame, cause: Value, way_round: Value | None = None) -> Value:
    raise RefusedError(_given(cause), _given(way_round) if way_round else RUN_AS_PYTHON)


def _call_python(
    frame: Frame, function: Value, arguments: Value, result: Type
) -> tuple[ir.Atom, Value]:
    """Returns 0 or a number from 1 in `PYTHON_ERRORS`, and the buffer of the result."""
    sites = [
        frame.site(registry.Buffer, role=(role, arguments.type.kind, result))
        for role in ("arguments", "result")
    ]
    passed, returned = (Value(Reference(site), (frame.allocate(site),)) for site in sites)
    frame.store(passed, ITEM, arguments)
    frame.inference.widen(sites[1], ITEM, result)
    number = len(frame.program.python_calls)
    frame.program.python_calls.append(PythonCall(_given(function), *sites))
    frame.specialisation.python_calls[number] = None
    context = [frame.block.add(ir.ReadSlot(ir.Slot(n, "i64")), "i64") for n in ("python", "env")]
    given = *context, ir.literal("i64", number), *passed.atoms, *returned.atoms
    return frame.block.add(ir.External(None), "i64", *given), returned


def report(frame: Frame, cls: Value, arguments: Value) -> None:
    """Have Python make an exception, and keep it in case it reaches the caller."""
    _call_python(frame, constant(exceptions.throw), struct(tuple, [cls, arguments]), NONE.type)


@intrinsic(primitives.in_python)
def _in_python(frame: Frame, function: Value, like: Value, *arguments: Value) -> Value:
    given = struct(tuple, arguments)
    _refuse_changing_components(frame, given.type)
    frame.note_python_call()
    if like.type != Constant(...):
        return _in_python_as(frame, function, like, given)
    return _split(frame, given, lambda each: _in_python_as(frame, function, like, each))


def _refuse_changing_components(frame: Frame, passed: Type) -> None:
    """Python would see them as they were made."""
    for each in frame.inference.reachable([passed]):
        if isinstance(each, Component):
            if attributes.model_of(frame, each) is not None:
                raise RefusedError(
                    f"the {name_of(each)} itself cannot be shown or handed to Python here.",
                    "Pass the arrays that you need.",
                )
            state = frame.program.subject.state_within(each.value, frame.specialisation)
            if any("_np_random" not in name for name in state):
                raise RefusedError(
                    f"the {name_of(each)} itself cannot be shown or handed to Python here.",
                    "Pass the attributes that you need.",
                )


def _split(frame: Frame, value: Value, handle: Callable[[Value], Value]) -> Value:
    """`dispatch`, also on the items of tuples."""

    def from_position(items: list[Value], position: int) -> Value:
        if position == len(items):
            return handle(struct(class_of(value.type), items))
        before, after = items[:position], items[position + 1 :]
        return _split(
            frame, items[position], lambda it: from_position([*before, it, *after], position + 1)
        )

    if isinstance(value.type, Union):
        return frame.dispatch(value, lambda member: _split(frame, member, handle))
    return handle(value) if tuple_items(value.type) is None else from_position(value.items(), 0)


def _in_python_as(frame: Frame, function: Value, like: Value, given: Value) -> Value:
    result = loosened(like.type)
    if like.type == Constant(...):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = _type_of_result(frame, _given(function)(*_sample(frame, given.type)))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise RefusedError("this does not compile with these arguments.") from None
    error, returned = _call_python(frame, function, given, result)
    frame.block, onward = frame.fork(frame.compute("icmp ne", "i1", error, ir.ZERO))
    statuses = [frame.program.status(Failure(cls, None, False)) for cls in PYTHON_ERRORS]
    table = ir.Table(ir.STATUS, (ir.Literal(ir.STATUS, 0), *statuses))
    frame.leave_with(frame.block.add(ir.Load(), ir.STATUS, table, error))
    frame.block = onward
    return frame.load(returned, ITEM)


def _sample(frame: Frame, of: Type) -> Any:
    """Some Python value of a type."""
    if isinstance(of, Constant):
        return of.value
    if isinstance(of, Number):
        return of.cls(1)
    if (items := tuple_items(of)) is not None:
        return tuple(_sample(frame, item) for item in items)
    if isinstance(of, Struct) and of.head is registry.MODELS[np.ndarray]:
        memory, _, shape, *_ = of.items
        if not isinstance(memory, Memory):
            raise RefusedError("this does not compile for an array of objects.")
        sizes = [(is_known(each) and known_value(each)) or 3 for each in tuple_items(shape) or ()]
        values = np.random.default_rng(0).uniform(1, 2, sizes)  # type: ignore[arg-type]
        return np.asarray(values).astype(memory.element)
    raise RefusedError(f"this does not compile for a {name_of(of)}.", "Pass numbers and arrays.")


def _type_of_result(frame: Frame, result: object) -> Type:
    if isinstance(result, tuple):
        return Struct(tuple, [_type_of_result(frame, item) for item in result])
    if isinstance(result, np.ndarray):
        sizes = Struct(tuple, [INT] * result.ndim)
        memory = Memory(numbers.supported(result.dtype.type))
        return Struct(registry.MODELS[np.ndarray], [memory, INT, sizes, sizes])
    return Number(numbers.supported(type(result)))


# Numbers.


@intrinsic(primitives.cast)
def _cast(frame: Frame, number: Value, cls: Value) -> Value:
    def cast(each: Value) -> Value:
        if number_class(each.type) is None and not issubclass(class_of(each.type), int | float):
            raise RefusedError(f"this does not compile for an array of {name_of(each.type)}.")
        return numbers.cast(frame, each, target)

    if _given(cls) is object:
        return number
    target = numbers.supported(_given(cls))
    return frame.dispatch(number, cast)


@intrinsic(primitives.machine)
def _machine(frame: Frame, cls: Value, instruction: Value, *operands: Value) -> Value:
    result = Number(_given(cls))
    atom = frame.compute(_given(instruction), result.leaves[0], *map(frame.atom, operands))
    return Value(result, (atom,))


@intrinsic(primitives.external)
def _external(frame: Frame, cls: Value, function: Value, *operands: Value) -> Value:
    atoms = list(map(frame.atom, operands))
    if class_of(function.type) is str:
        operation = ir.External(_given(function))
    else:
        operation, atoms = ir.External(None), [frame.atom(function), *atoms]
    if _given(cls) is None:
        frame.block.do(operation, *atoms)
        return NONE
    result = Number(_given(cls))
    return Value(result, (frame.block.add(operation, result.leaves[0], *atoms),))


@intrinsic(primitives.callback)
def _callback(frame: Frame, function: Value) -> Value:
    target: types.FunctionType = _given(function)
    body = Body(target.__code__, target, 0, target.__code__.co_varnames[:1])
    callee = frame.program.specialise(body, [INT], frame.specialisation, None)
    return Value(INT, (frame.block.add(ir.AddressOf(callee.function), "i64"),))


@intrinsic(primitives.atomic)
def _atomic(frame: Frame, operation: Value, *operands: Value) -> Value:
    atoms = [_index(frame, each) for each in operands]
    return Value(INT, (frame.block.add(ir.Atomic(_given(operation)), "i64", *atoms),))


# Tuples and members.


@intrinsic(primitives.pick)
def _pick(frame: Frame, items: Value, index: Value) -> Value:
    def choose(each: Value) -> Value:
        # The keys of a container that has just been generalised are None.
        if tuple_items(each.type) is None:
            raise UnreachableError
        if not is_known(index.type):
            return frame.pick(each.items(), _index(frame, index))
        if not 0 <= _given(index) < len(each.items()):
            raise UnreachableError
        return each.items()[_given(index)]

    return frame.dispatch(items, choose)


@intrinsic(primitives.tuple_as)
def _tuple_as(frame: Frame, cls: Value, items: Value) -> Value:
    return frame.dispatch(items, lambda each: struct(_given(cls), each.items()))


@intrinsic(primitives.joined)
def _joined(frame: Frame, *parts: Value) -> Value:
    return frame.dispatch_all(parts, lambda pair: struct(tuple, pair[0].items() + pair[1].items()))


@intrinsic(primitives.position_of)
def _position_of(frame: Frame, member: Value) -> Value:
    if isinstance(member.type, Constant):
        return constant(Member(class_of(member.type)).members().index(_given(member)))
    return Value(INT, member.atoms)


# Objects and memory.


@intrinsic(primitives.new)
def _new(frame: Frame, cls: Value) -> Value:
    return calls.new_instance(frame, _given(cls))


@intrinsic(primitives.copy_fields)
def _copy_fields(frame: Frame, source: Value, convert: Value, target: Value) -> Value:
    def converted(held: Value) -> Value:
        return held if held.type is UNBOUND else frame.call(convert, held)

    for name in _given(_field_names(frame, source)):
        held = attributes.own(frame, source, name)
        frame.store(target, name, frame.dispatch(held, converted))
    return NONE


@intrinsic(primitives.field_names)
def _field_names(frame: Frame, instance: Value) -> Value:
    of = instance.type
    if isinstance(of, Component) and attributes.model_of(frame, of) is None:
        state = frame.program.subject.state_within(of.value, frame.specialisation)
        names = [*frame.world.own_names(of.value), *(name for name in state if "." not in name)]
        return constant(tuple(dict.fromkeys(names)))
    if not isinstance(of, Reference) or is_ours(of.site.cls):
        raise RefusedError(f"a {name_of(of)} cannot leave compiled code.", "Give plain data.")
    return constant(tuple(frame.inference.field_names(of.site, frame.specialisation)))


@intrinsic(primitives.own_attribute)
def _own_attribute(frame: Frame, instance: Value, name: Value, default: Value) -> Value:
    held = attributes.own(frame, instance, _given(name, "the attribute's name"))
    return frame.dispatch(held, lambda each: default if each.type is UNBOUND else each)


@intrinsic(primitives.set_own_attribute)
def _set_own_attribute(frame: Frame, instance: Value, name: Value, value: Value) -> Value:
    attributes.set_own(frame, instance, _given(name, "the attribute's name"), value)
    return NONE


@intrinsic(primitives.root)
def _root(frame: Frame) -> Value:
    return Value(Component(frame.program.subject.components.root))


@intrinsic(primitives.path_of)
def _path_of(frame: Frame, component: Value) -> Value:
    if not isinstance(component.type, Component):
        return constant("")
    return constant(frame.program.subject.components.path_of(component.type.value))


@intrinsic(primitives.look_up)
def _look_up(frame: Frame, reader: Value, key: Value) -> Value:
    found = frame.world.read(_given(reader), frame.program.subject.components, _given(key))
    return frame.lift(found, Origin("a constant"))


@intrinsic(primitives.is_state)
def _is_state(frame: Frame, component: Value, attribute: Value) -> Value:
    assert isinstance(component.type, Component)
    state = frame.program.subject.state_within(component.type.value, frame.specialisation)
    return constant(_given(attribute) in state)


@intrinsic(primitives.token_of)
def _token_of(frame: Frame, value: Value) -> Value:
    assert isinstance(value.type, Constant)
    return constant(frame.program.tokens.setdefault(value.type, len(frame.program.tokens)))


@intrinsic(primitives.site_name)
def _site_name(frame: Frame, record: Value) -> Value:
    if isinstance(record.type, Component):
        return constant(f"component {id(record.type.value)}")
    site = _site(record).site.find()
    site.names.readers.add(frame.specialisation)
    return constant(f"site {id(site)}")


@intrinsic(primitives.will_write)
def _will_write(frame: Frame, container: Value) -> Value:
    assert isinstance(container.type, Reference | Memory)
    frame.note_write(container.type.origins)
    return NONE


@intrinsic(primitives.new_memory)
def _new_memory(frame: Frame, element: Value, count: Value) -> Value:
    cls = numbers.supported(_given(element))
    return Value(Memory(cls), (frame.allocate(PRIMITIVES[cls], _index(frame, count)),))


@intrinsic(primitives.new_buffer)
def _new_buffer(frame: Frame, count: Value) -> Value:
    site = frame.site(registry.Buffer)
    return Value(Reference(site), (frame.allocate(site, _index(frame, count)),))


def _memory(value: Value) -> Memory:
    assert isinstance(value.type, Memory), value.type
    return value.type


@intrinsic(primitives.element_of)
def _element_of(frame: Frame, memory: Value) -> Value:
    if isinstance(memory.type, Reference):
        return constant(object)
    return constant(_memory(memory).element)


@intrinsic(primitives.read_only)
def _read_only(frame: Frame, memory: Value) -> Value:
    origins = _memory(memory).origins | {Origin("a view that NumPy does not let anyone write")}
    return Value(Memory(_memory(memory).element, origins), memory.atoms)


@intrinsic(registry.Memory.__getitem__)
def _read_number(frame: Frame, memory: Value, index: Value) -> Value:
    of = Number(_memory(memory).element)
    return Value(
        of, (frame.block.add(ir.Load(), of.leaves[0], *memory.atoms, _index(frame, index)),)
    )


@intrinsic(registry.Memory.__setitem__)
def _write_number(frame: Frame, memory: Value, index: Value, number: Value) -> Value:
    frame.note_write(_memory(memory).origins)
    atom = frame.atom(_cast(frame, number, _element_of(frame, memory)))
    frame.block.do(ir.Store(), *memory.atoms, _index(frame, index), atom)
    return NONE


@intrinsic(registry.Buffer.__getitem__)
def _read_item(frame: Frame, buffer: Value, index: Value) -> Value:
    return frame.load(buffer, ITEM, _index(frame, index))


@intrinsic(registry.Buffer.__setitem__)
def _write_item(frame: Frame, buffer: Value, index: Value, item: Value) -> Value:
    frame.store(buffer, ITEM, item, _index(frame, index))
    return NONE


def _item_of(frame: Frame, target: Value) -> ir.Layout | ir.Primitive:
    if isinstance(target.type, Reference):
        frame.note_write(target.type.origins)
        return target.type.site
    frame.note_write(_memory(target).origins)
    return PRIMITIVES[_memory(target).element]


@intrinsic(primitives.copy_items)
def _copy_items(
    frame: Frame, target: Value, at: Value, source: Value, start: Value, count: Value
) -> Value:
    if isinstance(target.type, Reference):
        frame.inference.merge(target.type.site, _site(source).site)
    into, first, many = (_index(frame, each) for each in (at, start, count))
    frame.block.do(
        ir.Copy(_item_of(frame, target)), *target.atoms, into, *source.atoms, first, many
    )
    return NONE


@intrinsic(primitives.clear_items)
def _clear_items(frame: Frame, target: Value, start: Value, count: Value) -> Value:
    span = _index(frame, start), _index(frame, count)
    frame.block.do(ir.Clear(_item_of(frame, target)), *target.atoms, *span)
    return NONE


@intrinsic(primitives.memory_at)
def _memory_at(frame: Frame, address: Value, element: Value) -> Value:
    pointer = frame.compute("inttoptr", "ptr", _index(frame, address))
    return Value(Memory(_given(element)), (pointer,))


@intrinsic(primitives.borrowed)
def _borrowed(
    frame: Frame, address: Value, element: Value, label: Value, is_shared: Value
) -> Value:
    origins = {Origin(_given(label), is_borrowed=True)}
    if _given(is_shared):
        origins.add(Origin(_given(label)))
    return Value(
        Memory(_given(element), frozenset(origins)), _memory_at(frame, address, element).atoms
    )


@intrinsic(primitives.address_of)
def _address_of(frame: Frame, memory: Value) -> Value:
    return Value(INT, (frame.compute("ptrtoint", "i64", *memory.atoms),))


@intrinsic(primitives.read_slot)
def _read_slot(frame: Frame, name: Value, cls: Value) -> Value:
    of = Number(_given(cls))
    slot = ir.Slot(_given(name), of.leaves[0])
    return Value(of, (frame.block.add(ir.ReadSlot(slot), slot.primitive),))


@intrinsic(primitives.column)
def _column(frame: Frame, name: Value, element: Value) -> Value:
    slot = ir.Slot(_given(name), "ptr")
    return Value(Memory(_given(element)), (frame.block.add(ir.ReadSlot(slot), "ptr"),))


# Fixed lists and dicts.


@intrinsic(primitives.fixed_keys)
def _fixed_keys(frame: Frame, container: Value) -> Value:
    if isinstance(container.type, Union):
        return frame.dispatch(container, lambda each: _fixed_keys(frame, each))
    is_record = isinstance(container.type, Reference)
    return constant(frame.keys_of(_site(container).site) if is_record else None)


def _still_fixed(frame: Frame, container: Value) -> None:
    if frame.keys_of(_site(container).site) is None:
        raise UnreachableError


@intrinsic(primitives.fixed_item)
def _fixed_item(frame: Frame, container: Value, position: Value) -> Value:
    _still_fixed(frame, container)
    return frame.load(container, str(_given(position)))


@intrinsic(primitives.set_fixed_item)
def _set_fixed_item(frame: Frame, container: Value, position: Value, item: Value) -> Value:
    _still_fixed(frame, container)
    frame.store(container, str(_given(position)), item)
    return NONE


@intrinsic(primitives.generalise)
def _generalise(frame: Frame, container: Value) -> Value:
    _still_fixed(frame, container)
    frame.inference.generalise(_site(container).site)
    raise UnreachableError
