"""Reading and assigning attributes, in Python's order: descriptors, the object, then its class."""

import difflib
import enum
import functools
import types

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend.frame import Frame
from vecconn.compiler.frontend.subject import slot_of
from vecconn.compiler.frontend.types import (
    NEVER,
    UNBOUND,
    Component,
    Constant,
    Member,
    Origin,
    Reference,
    Struct,
    Type,
    Union,
    class_of,
    is_known,
    known_value,
    name_of,
    number_class,
    tuple_items,
)
from vecconn.compiler.frontend.values import UnreachableError, Value, constant, struct
from vecconn.compiler.library import boundary, for_scipy, functions, namespaces, registry
from vecconn.compiler.library.random import streams
from vecconn.compiler.mujoco import parts
from vecconn.compiler.world import MISSING, is_ours
from vecconn.core.objects import is_distribution, is_foreign, is_global_stream, is_plain_class
from vecconn.environment.base import Environment

# Attributes of these objects never change, so they are read at once.
_DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo)
_PYTHON_NUMBERS = {"b": bool, "i": int, "u": int, "f": float}


def model_of(frame: Frame, of: Type) -> type | None:
    """The library's class whose methods serve a type of Python's or NumPy's."""
    if isinstance(of, Reference) and frame.keys_of(of.site) is not None:
        return registry.FIXED_MODELS[of.site.cls]
    if tuple_items(of) is not None:
        return registry.FIXED_MODELS[tuple]
    if isinstance(of, Struct) and of.head in registry.STANDS_FOR:
        assert isinstance(of.head, type)
        return of.head
    return registry.MODELS.get(class_of(of))


def class_attribute(frame: Frame, of: Type, name: str, first: int = 0) -> object:
    """What the class of a value defines: the user's own definition, or else the library's."""
    cls, model = class_of(of), model_of(frame, of)
    if is_ours(cls) or is_foreign(cls):
        found = frame.world.class_attribute(model or cls, name, first)
    else:
        found = frame.world.class_attribute(cls, name, first)
        if model is not None and _is_builtin(found):
            found = frame.world.class_attribute(model, name)
    is_fixed = isinstance(of, Reference) and frame.keys_of(of.site) is not None
    if is_fixed and found in (MISSING, None) and getattr(registry.MODELS[cls], name, None):
        assert isinstance(of, Reference)
        frame.inference.generalise(of.site)
        raise UnreachableError
    hidden = model is not None and not frame.is_library and not hasattr(cls, name)
    return MISSING if hidden else found


def _is_builtin(definition: object) -> bool:
    if isinstance(definition, staticmethod | classmethod):
        definition = definition.__func__
    if isinstance(definition, types.FunctionType):
        return is_foreign(definition)
    return definition is MISSING or hasattr(definition, "__objclass__")


def special_method(frame: Frame, owner: Value, name: str) -> Value | None:
    """A method such as `__add__`, bound. None if the class has none, or only that of `object`."""
    found = class_attribute(frame, owner.type, name)
    cls = class_of(owner.type)
    if found is MISSING or found is None or found is vars(object).get(name):
        inherited = getattr(cls, name, None) in (None, vars(object).get(name))
        if found is not None and not inherited and name in dir(cls) and not is_ours(cls):
            raise _no_rule(owner, name)
        return None
    return _bind(frame, found, owner, name)


def _no_rule(owner: Value, name: str) -> RefusedError:
    return RefusedError(f"`{name}` of a {name_of(owner.type)} does not compile.")


def _bind(frame: Frame, found: object, owner: Value, name: str) -> Value:
    cls = class_of(owner.type)
    origin = Origin(f"{cls.__name__}.{name}")
    match found:
        case staticmethod():
            return frame.lift(found.__func__, origin)
        case classmethod():
            return struct(functions.Method, [frame.lift(found.__func__, origin), constant(cls)])
        case property():
            return frame.call(constant(found.fget), owner)
        case enum.property() if found.fget is not None:
            return frame.call(constant(found.fget), owner)
        case functools.cached_property():
            value = frame.call(constant(found.func), owner)
            set_own(frame, owner, name, value)
            return value
        case types.FunctionType() | types.WrapperDescriptorType():
            return struct(functions.Method, [constant(found), owner])
    if hasattr(type(found), "__get__"):
        if is_foreign(type(found)):
            raise _no_rule(owner, name)
        descriptor = frame.lift(found, origin)
        return frame.call(frame.get_attribute(descriptor, "__get__"), owner, constant(cls))
    return frame.lift(found, origin)


def _intercepts(found: object) -> bool:
    """Whether a class attribute takes precedence over the instance's own."""
    return hasattr(type(found), "__set__") and not isinstance(found, types.MemberDescriptorType)


def find(frame: Frame, owner: Value, name: str) -> Value:
    """An attribute of a value of one kind. It is unbound where the value lacks it."""
    of = owner.type
    if name == "__class__":
        return constant(class_of(of))
    if name == "__dict__" and isinstance(of, Component | Reference) and _has_dict(class_of(of)):
        return struct(namespaces.Namespace, [owner])
    hook = (
        MISSING
        if frame.is_library
        else frame.world.class_attribute(class_of(of), "__getattribute__")
    )
    if isinstance(hook, types.FunctionType):
        raise RefusedError(
            "a class with `__getattribute__` does not compile.", "Use `__getattr__`."
        )
    if isinstance(of, Constant):
        if isinstance(of.value, types.ModuleType):
            found = frame.world.module_attribute(of.value, name)
            return frame.lift(found, Origin(f"{of.value.__name__}.{name}"))
        if isinstance(of.value, type):
            return _of_class(frame, of.value, name)
        if isinstance(of.value, _DESCRIPTIONS):
            return frame.lift(getattr(of.value, name, MISSING), Origin(name))
        if is_distribution(of.value) and (routine := for_scipy.method_for(name)):
            return frame.run(functools.partial, constant(routine), owner, constant(name))
        if is_global_stream(of.value):
            return find(frame, frame.run(streams.own_stream, owner), name)
    if _is_of_mujoco(of):
        return _of_mujoco(frame, owner, name)
    if isinstance(of, Component):
        return _of_component(frame, owner, name)
    if isinstance(of, Struct) and of.head is functions.Parent:
        cls, receiver = owner.items()
        return _of_parent(frame, known_value(cls.type), receiver, name)
    if issubclass(class_of(of), enum.Enum):
        return _of_member(frame, owner, name)
    if (field := _struct_field(frame, owner, name)) is not None:
        return field
    defined = class_attribute(frame, of, name)
    is_modelled = model_of(frame, of) is not None or _is_internal(of)
    if isinstance(of, Reference) and not _intercepts(defined):
        if not is_modelled:
            return _own_or_inherited(frame, frame.load(owner, name), owner, defined, name)
        if defined is MISSING and frame.is_library and frame.keys_of(of.site) is None:
            return frame.load(owner, name)
    return _inherited(frame, owner, defined, name)


def _is_of_mujoco(of: Type) -> bool:
    """Whether a value is a model, data, or one of their elements."""
    if not isinstance(of, Component | Constant):
        return False
    return parts.is_owner(of.value) or parts.is_named_view(of.value)


def _of_mujoco(frame: Frame, owner: Value, name: str) -> Value:
    if not hasattr(class_of(owner.type), name):
        return Value(UNBOUND)
    getter = vars(registry.MODELS[class_of(owner.type)])["__getattr__"]
    return frame.call(constant(getter), owner, constant(name))


def _has_dict(cls: type) -> bool:
    return is_plain_class(cls) and cls.__dictoffset__ != 0


def _is_internal(of: Type) -> bool:
    """Whether a value is one of the library's own, such as an iterator."""
    return class_of(of).__module__.startswith("vecconn.compiler.")


def _struct_field(frame: Frame, owner: Value, name: str) -> Value | None:
    of = owner.type
    if isinstance(of, Constant) and type(of.value) is str and frame.is_library:
        widest = frame.inference.describe(of.value, None)
        owner = Value(widest, frame.convert(owner, widest))
    if not isinstance(owner.type, Struct):
        return None
    head = owner.type.head
    declared = registry.STRUCTS.get(head)
    names = declared.fields if declared else getattr(head, "_fields", ())
    visible = frame.is_library or hasattr(class_of(of), name)
    is_field = isinstance(head, type) and name in names and visible
    return owner.items()[names.index(name)] if is_field else None


def _own_or_inherited(frame: Frame, held: Value, owner: Value, defined: object, name: str) -> Value:
    if isinstance(defined, types.MemberDescriptorType):
        defined = MISSING
    if not may_be_unbound(held):
        return held
    return frame.dispatch(
        held, lambda it: _inherited(frame, owner, defined, name) if it.type is UNBOUND else it
    )


def may_be_unbound(value: Value) -> bool:
    return (
        UNBOUND.kind in value.type.members
        if isinstance(value.type, Union)
        else value.type is UNBOUND
    )


def _inherited(frame: Frame, owner: Value, defined: object, name: str) -> Value:
    if defined is not MISSING:
        return _bind(frame, defined, owner, name)
    cls = class_of(owner.type)
    is_opaque = isinstance(owner.type, Constant) and hasattr(owner.type.value, name)
    is_modelled = is_foreign(cls) or model_of(frame, owner.type) is not None
    if is_opaque or (is_modelled and hasattr(cls, name)):
        raise _no_rule(owner, name)
    fallback = frame.world.class_attribute(model_of(frame, owner.type) or cls, "__getattr__")
    if fallback is MISSING and _is_internal(owner.type) and not frame.is_library:
        raise RefusedError(f"`{name}` of this value does not compile.")
    if fallback is MISSING:
        return Value(UNBOUND)
    return frame.call(constant(fallback), owner, constant(name))


def _of_class(frame: Frame, cls: type, name: str) -> Value:
    origin = Origin(f"{cls.__name__}.{name}")
    if name in ("__name__", "__module__", "__qualname__", "_fields", "__match_args__") and hasattr(
        cls, name
    ):
        frame.world.class_attribute(cls, name)
        return constant(getattr(cls, name))
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return constant(cls.__members__[name])
    if parts.is_enum(vars(cls).get(name)):
        return constant(frame.world.class_attribute(cls, name))
    if cls in registry.MODELS and hasattr(cls, name):
        found = frame.world.class_attribute(registry.MODELS[cls], name)
        if not isinstance(found, staticmethod | classmethod):
            return struct(functions.MethodByName, [constant(name)])
    elif is_foreign(cls) and id(getattr(cls, name, None)) in registry.RULES:
        return constant(getattr(cls, name))
    else:
        found = frame.world.class_attribute(cls, name)
    if isinstance(found, classmethod):
        return struct(functions.Method, [constant(found.__func__), constant(cls)])
    return frame.lift(found.__func__ if isinstance(found, staticmethod) else found, origin)


def _of_parent(frame: Frame, cls: object, receiver: Value, name: str) -> Value:
    is_class = isinstance(receiver.type, Constant) and isinstance(receiver.type.value, type)
    actual = known_value(receiver.type) if is_class else class_of(receiver.type)
    assert isinstance(actual, type)
    found = frame.world.class_attribute(actual, name, actual.__mro__.index(cls) + 1)
    if is_class and isinstance(found, classmethod):
        return struct(functions.Method, [constant(found.__func__), receiver])
    return Value(UNBOUND) if found is MISSING else _bind(frame, found, receiver, name)


def _of_member(frame: Frame, owner: Value, name: str) -> Value:
    cls = class_of(owner.type)
    assert issubclass(cls, enum.Enum)
    members = Member(cls).members()
    if is_known(owner.type):
        members = [known_value(owner.type)]  # type: ignore[list-item]
    defined = frame.world.class_attribute(cls, name)
    if name in ("name", "value") and defined is vars(enum.Enum)[name]:
        name, defined = f"_{name}_", MISSING
    held = [frame.world.own_attribute(member, name) for member in members]
    if _intercepts(defined) or any(each is MISSING for each in held):
        if name in cls.__members__:
            return constant(cls.__members__[name])
        if hasattr(defined, "__objclass__") and issubclass(cls, int | str):
            return frame.get_attribute(_of_member(frame, owner, "_value_"), name)
        return _inherited(frame, owner, defined, name)
    options = [frame.lift(each, Origin(f"{cls.__name__}.{name}")) for each in held]
    return options[0] if len(options) == 1 else frame.pick(options, frame.atom(owner))


def _of_component(frame: Frame, owner: Value, name: str) -> Value:
    defined = frame.world.class_attribute(class_of(owner.type), name)
    is_given = owner.type == Component(frame.program.subject.components.root) and (
        name in frame.program.subject.declarations.given
    )
    if _intercepts(defined) and not is_given:
        return _bind(frame, defined, owner, name)
    return _own_or_inherited(frame, own(frame, owner, name), owner, defined, name)


def own(frame: Frame, owner: Value, attribute: str) -> Value:
    """What an object of the user's holds itself. It is unbound where the object lacks it."""
    if not isinstance(owner.type, Component):
        return frame.load(owner, attribute)
    subject = frame.program.subject
    name = subject.components.name_of(owner.type.value, attribute)
    if name.startswith("_np_random"):
        raise RefusedError("the seed is not available in compiled code.", "Use `self.np_random`.")
    field = subject.field(name, frame.specialisation)
    if field is None:
        found = frame.world.own_attribute(owner.type.value, attribute)
        if isinstance(found, np.ndarray) and id(found) in subject.components.ids:
            from vecconn.compiler.library.for_mujoco.records import held_array

            return frame.run(held_array, Value(Component(found)))
        return frame.lift(found, Origin(subject.components.label(name), name))
    frame.note_access(name, is_assignment=False)
    if field.type is NEVER:
        raise UnreachableError
    slots = [slot_of(name, *leaf) for leaf in enumerate(field.type.leaves)]
    held = Value(field.type, tuple(frame.block.add(ir.ReadSlot(s), s.primitive) for s in slots))
    declared = subject.declarations.typed.get(name)
    if declared is not None and declared.shape is None:
        return frame.run(_PYTHON_NUMBERS[declared.dtype.kind], held)
    return held


def set_own(frame: Frame, owner: Value, attribute: str, value: Value) -> None:
    if isinstance(owner.type, Component):
        name = frame.program.subject.components.name_of(owner.type.value, attribute)
        _assign_to_env(frame, name, value)
    else:
        frame.store(owner, attribute, value)


def get(frame: Frame, owner: Value, name: str) -> Value:
    def required(member: Value) -> Value:
        found = find(frame, member, name)
        if not may_be_unbound(found):
            return found
        if found.type is UNBOUND:
            _refuse_if_certain(frame, member, name)
        message = f"'{class_of(member.type).__name__}' object has no attribute '{name}'"
        return frame.dispatch(
            found, lambda it: frame.fail(AttributeError, message) if it.type is UNBOUND else it
        )

    return frame.dispatch(owner, required)


def _refuse_if_certain(frame: Frame, owner: Value, name: str) -> None:
    """An attribute that can never be there is a slip, unless the value is one kind of several."""
    of = owner.type
    if frame.is_library:
        raise RefusedError(f"this does not compile for a {name_of(of)}.")
    if isinstance(of, Component) and isinstance(of.value, Environment):
        label, known = (
            f"the env has no attribute `{name}`, and no code sets one.",
            [*vars(of.value), *dir(type(of.value))],
        )
    elif isinstance(of, Constant) and isinstance(of.value, types.ModuleType):
        label, known = f"`{of.value.__name__}` has no attribute `{name}`.", dir(of.value)
    else:
        return
    close = difflib.get_close_matches(name, known, 1)
    raise RefusedError(label, f"Did you mean `{close[0]}`?" if close else "Set it first.")


def assign(frame: Frame, owner: Value, name: str, value: Value, hooked: bool = True) -> None:
    """`owner.name = value`, for an owner of one kind. `object.__setattr__` is not `hooked`."""
    of, cls = owner.type, class_of(owner.type)
    is_env = isinstance(of, Component) and not _is_of_mujoco(of)
    hook = class_attribute(frame, of, "__setattr__")
    if hooked and isinstance(hook, types.FunctionType) and not (is_env and is_ours(hook)):
        frame.call(constant(hook), owner, constant(name), value)
        return
    defined = class_attribute(frame, of, name)
    if is_env and issubclass(cls, Environment) and name in frame.program.subject.declarations.given:
        raise RefusedError(
            f"`self.{name}` cannot be assigned in compiled code.",
            "Set it in `initialize`, or from outside with `set_attr`.",
        )
    if isinstance(defined, property) and defined.fset is not None:
        frame.call(constant(defined.fset), owner, value)
    elif _intercepts(defined) and not is_foreign(type(defined)):
        descriptor = frame.lift(defined, Origin(f"{cls.__name__}.{name}"))
        frame.call(frame.get_attribute(descriptor, "__set__"), owner, value)
    elif isinstance(of, Component) and not _intercepts(defined):
        set_own(frame, owner, name, value)
    elif isinstance(of, Reference) and _can_hold(frame, of, name, defined):
        frame.store(owner, name, value)
    elif isinstance(of, Reference) or tuple_items(of) is not None or is_env or _is_atom(of):
        frame.fail(AttributeError, f"cannot set the attribute '{name}' of a '{cls.__name__}'")
    else:
        raise RefusedError(
            f"an attribute of a {name_of(of)} cannot be assigned in compiled code.",
            "Keep the value in an attribute of the env, or of an object that the env holds.",
            is_shared_write=issubclass(cls, type | types.ModuleType),
        )


def _is_atom(of: Type) -> bool:
    return number_class(of) is not None or class_of(of) in (str, type(None))


def _can_hold(frame: Frame, of: Reference, name: str, defined: object) -> bool:
    if model_of(frame, of) is not None:
        return frame.is_library
    has_room = of.site.cls.__dictoffset__ or isinstance(defined, types.MemberDescriptorType)
    return bool(has_room) and not _intercepts(defined)


def _assign_to_env(frame: Frame, name: str, value: Value) -> None:
    subject = frame.program.subject
    if name in subject.declarations.structural:
        raise RefusedError(
            f"`{name}` is a structural option: `__init__`, `initialize` or a shape reads it.",
            "Keep the value that changes in a field of its own.",
        )
    declared = subject.declarations.typed.get(name)
    if declared is not None:
        form = constant(name), constant(declared.dtype.type), constant(declared.shape)
        value = frame.run(boundary.as_field, value, *form)
    subject.make_state(name, is_assigned=True)
    frame.note_access(name, is_assignment=True)
    field = subject.field(name, frame.specialisation)
    assert field is not None
    subject.widen(name, value.type)
    for leaf, atom in enumerate(frame.convert(value, field.type)):
        frame.block.do(ir.WriteSlot(slot_of(name, leaf, atom.primitive)), atom)
