"""Calls: finds what is called, binds the arguments, and asks for a copy for their types."""

import enum
import functools
import inspect
import math
import types
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend import attributes, displays, numbers
from vecconn.compiler.frontend.frame import Frame, Keywords
from vecconn.compiler.frontend.program import Body
from vecconn.compiler.frontend.types import (
    NEVER,
    PRIMITIVES,
    UNKNOWN,
    Closure,
    Constant,
    Origin,
    Reference,
    Resumption,
    Struct,
    Union,
    class_of,
    is_known,
    known_value,
    members_of,
    name_of,
)
from vecconn.compiler.frontend.values import (
    UnreachableError,
    Value,
    constant,
    struct,
    variables,
)
from vecconn.compiler.library import enums, exceptions, for_scipy, functions, registry
from vecconn.compiler.schema import forms
from vecconn.compiler.world import MISSING, is_ours
from vecconn.core.objects import is_foreign, is_global_stream, is_plain_class

Intrinsic = Callable[..., Value]
# By the `id` of a function, what emits its IR directly. `intrinsics` fills this.
INTRINSICS: dict[int, Intrinsic] = {}
_PURE = {
    *map(id, (abs, min, max, round, len, divmod, pow, sum, ord, chr, str, repr, format)),
    *map(id, (*PRIMITIVES, np.dtype, np.finfo, np.iinfo, np.prod, np.issubdtype, np.result_type)),
    *map(id, (np.can_cast, np.promote_types)),
    *(id(each) for each in vars(math).values() if callable(each)),
}
_MOST_COMBINATIONS = 256
_BOUND = types.MethodType, types.BuiltinMethodType
_SINGLE_DISPATCH = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


class _Function(NamedTuple):
    code: types.CodeType
    outermost: types.FunctionType
    defaults: Sequence[Callable[[], Value]]
    keyword_defaults: dict[str, Callable[[], Value]]
    captured: Sequence[Value]


def call(frame: Frame, callee: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    of = callee.type
    if isinstance(of, Union):
        return frame.dispatch(callee, lambda each: call(frame, each, arguments, keywords))
    if isinstance(of, Struct) and of.head is functions.Method:
        function, receiver = callee.items()
        return call(frame, function, [receiver, *arguments], keywords)
    target = of.value if isinstance(of, Constant) else None
    if isinstance(target, _BOUND) and is_global_stream(target.__self__):
        own = frame.get_attribute(constant(target.__self__), target.__name__)
        return call(frame, own, arguments, keywords)
    if type(target).__name__ == "CPUDispatcher":
        target = frame.world.own_attribute(target, "py_func")
    if getattr(target, "__code__", None) is _SINGLE_DISPATCH and arguments:
        return _call_by_class(frame, target, arguments, keywords)
    is_users = isinstance(target, types.FunctionType) and not (
        is_foreign(target) or is_ours(target)
    )
    given = callee, *arguments, *keywords.values()
    if frame.program.has_refused and not is_users and any(each.type is UNKNOWN for each in given):
        return Value(UNKNOWN)
    if isinstance(of, Struct) and isinstance(of.head, Closure):
        return _call_function(frame, _closure(callee, of.head), arguments, keywords)
    if isinstance(of, Struct) and isinstance(of.head, Resumption):
        return invoke(frame, Body(*of.head), callee.items())
    if id(target) in INTRINSICS:
        return _call_intrinsic(frame, INTRINSICS[id(target)], arguments, keywords)
    if (folded := _fold(frame, target, arguments, keywords)) is not None:
        return folded
    needs_rule = id(target) not in registry.RULES and not is_users and not is_ours(target)
    if needs_rule and (routine := for_scipy.routine_for(target)):
        return call(frame, constant(routine), [callee, *arguments], keywords)
    target = registry.RULES.get(id(target), target)
    if isinstance(target, types.FunctionType) and registry.compiles_as_written(target):
        return _call_function(frame, _live_function(frame, target), arguments, keywords)
    if isinstance(target, type):
        return _construct(frame, target, arguments, keywords)
    if isinstance(target, functools.partial):
        origin = Origin("an argument of a partial function")
        first = [frame.lift(each, origin) for each in target.args]
        named = {name: frame.lift(each, origin) for name, each in target.keywords.items()}
        return call(
            frame, frame.lift(target.func, origin), [*first, *arguments], named | {**keywords}
        )
    if callable(target) and type(target) not in registry.MODELS:
        raise functions.no_rule(target)
    method = attributes.special_method(frame, callee, "__call__")
    if method is None:
        frame.fail(TypeError, f"'{name_of(of)}' object is not callable")
    return call(frame, method, arguments, keywords)


def _call_by_class(
    frame: Frame, generic: object, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    def call_for(first: Value) -> Value:
        assert isinstance(generic, types.FunctionType)
        if first.type is UNKNOWN:
            return first
        chosen = frame.world.dispatched(generic, class_of(first.type))
        return call(frame, constant(chosen), [first, *arguments[1:]], keywords)

    return frame.dispatch(arguments[0], call_for)


def _call_intrinsic(
    frame: Frame, intrinsic: Intrinsic, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if not frame.is_library:
        try:
            _signature(intrinsic).bind(frame, *arguments, **keywords)
        except TypeError:
            raise RefusedError("this does not compile with these arguments.") from None
    return intrinsic(frame, *arguments, **keywords)


_signature = functools.cache(inspect.signature)


def is_plain(value: object) -> bool:
    """Whether a value that was computed now can stand as a constant."""
    if isinstance(value, tuple):
        return len(value) <= forms.LONGEST_TUPLE and all(map(is_plain, value))
    described = isinstance(value, np.dtype | np.finfo | np.iinfo | type)
    return value is None or type(value) in PRIMITIVES or type(value) is str or described


def _fold(
    frame: Frame, target: object, arguments: Sequence[Value], keywords: Keywords
) -> Value | None:
    if id(target) not in _PURE and not isinstance(target, np.ufunc):
        return None
    if id(target) not in registry.RULES and any(isinstance(a.type, Union) for a in arguments):
        return frame.dispatch_all(
            arguments, lambda each: call(frame, constant(target), each, keywords)
        )
    given = [*arguments, *keywords.values()]
    if not all(is_known(each.type) and is_plain(known_value(each.type)) for each in given):
        return None
    assert callable(target)
    named = {name: known_value(each.type) for name, each in keywords.items()}
    result = numbers.evaluate(frame, target, *(known_value(a.type) for a in arguments), **named)
    return constant(result) if is_plain(result) else None


def _live_function(frame: Frame, function: types.FunctionType) -> _Function:
    origin = Origin(f"a default of {function.__name__}")
    defaults = [functools.partial(frame.lift, each, origin) for each in function.__defaults__ or ()]
    keyword_defaults: dict[str, Callable[[], Value]] = {
        name: functools.partial(frame.lift, each, origin)
        for name, each in (function.__kwdefaults__ or {}).items()
    }
    return _Function(function.__code__, function, defaults, keyword_defaults, ())


def _closure(value: Value, head: Closure) -> _Function:
    defaults, names, values, captured = (each.items() for each in value.items())
    keyword_defaults = {
        str(known_value(name.type)): _giving(each) for name, each in zip(names, values, strict=True)
    }
    return _Function(*head, list(map(_giving, defaults)), keyword_defaults, captured)


def _giving(value: Value) -> Callable[[], Value]:
    return lambda: value


def _call_function(
    frame: Frame, function: _Function, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    code = function.code
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise RefusedError("an `async` function does not compile.")

    def run(positional: Sequence[Value], named: Keywords) -> Value:
        bound = _bind(frame, function, positional, named)
        bound |= zip(code.co_freevars, function.captured, strict=False)
        return invoke(frame, Body(code, function.outermost, 0, tuple(bound)), list(bound.values()))  # type: ignore[arg-type]

    if code is not function.outermost.__code__ or not is_ours(function.outermost):
        return run(arguments, keywords)
    # A routine gets one kind at a time, except in the parameters that it declares as `Item`.
    spare = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:1]
    names = [*code.co_varnames[: code.co_argcount], *spare * len(arguments)][: len(arguments)]
    given = [*arguments, *keywords.values()]
    whole = _items_of(function.outermost)
    split = [
        index
        for index, (name, value) in enumerate(zip([*names, *keywords], given, strict=False))
        if isinstance(value.type, Union) and name not in whole
    ]
    if math.prod(len(list(members_of(given[at].type))) for at in split) > _MOST_COMBINATIONS:
        raise RefusedError(
            "these arguments can be of too many kinds.", "Convert them first, as with `float()`."
        )

    def run_for(members: list[Value]) -> Value:
        chosen = dict(zip(split, members, strict=True))
        values = [chosen.get(index, value) for index, value in enumerate(given)]
        count = len(arguments)
        return run(values[:count], dict(zip(keywords, values[count:], strict=True)))

    return frame.dispatch_all([given[index] for index in split], run_for)


@functools.cache
def _items_of(routine: types.FunctionType) -> set[str]:
    return {name for name, each in routine.__annotations__.items() if each is registry.Item}


def _mismatch(frame: Frame, function: _Function, problem: str) -> None:
    """A routine may lack an argument that Python has, so only a user's function can be wrong."""
    if is_ours(function.outermost):
        raise RefusedError(f"this does not compile when it is called {problem}.")
    frame.fail(TypeError, f"{function.code.co_qualname}() was called {problem}")


def _bind(
    frame: Frame, function: _Function, arguments: Sequence[Value], keywords: Keywords
) -> dict[str, Value]:
    code = function.code
    count = code.co_argcount + code.co_kwonlyargcount
    positional, named = code.co_varnames[: code.co_argcount], code.co_varnames[:count]
    bound = dict(zip(positional, arguments, strict=False))
    spare = {}
    for name, value in keywords.items():
        if name not in named[code.co_posonlyargcount :]:
            spare[name] = value
        elif bound.setdefault(name, value) is not value or name in positional[: len(arguments)]:
            _mismatch(frame, function, f"with two values for `{name}`")
    defaults = dict(zip(positional[::-1], function.defaults[::-1], strict=False))
    defaults |= function.keyword_defaults
    for name in named:
        if name not in bound and name not in defaults:
            _mismatch(frame, function, f"without `{name}`")
    bound = {name: bound[name] if name in bound else defaults[name]() for name in named}
    collectors = iter(code.co_varnames[count:])
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(collectors)] = struct(tuple, arguments[len(positional) :])
    elif len(arguments) > len(positional):
        _mismatch(frame, function, "with so many arguments")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(collectors)] = displays.fixed_dict(frame, dict(spare.items()), "keywords")
    elif spare:
        _mismatch(frame, function, f"with `{next(iter(spare))}`")
    return bound


def invoke(frame: Frame, body: Body, arguments: Sequence[Value]) -> Value:
    given = [each.type for each in arguments]
    callee = frame.program.specialise(body, given, frame.specialisation, frame.position())
    summary = callee.summary
    frame.note_call(callee)
    if summary.refusal is not None:
        cause, way_round, _, is_shared_write = summary.refusal
        raise RefusedError(cause, way_round, is_shared_write)
    if summary.does_nothing:
        return Value(summary.result)
    pairs = zip(arguments, callee.types, strict=True)
    atoms = tuple(atom for value, of in pairs for atom in frame.convert(value, of))
    then = ir.Block(variables(summary.result))
    failed = ir.Block((ir.Variable(ir.STATUS),)) if summary.can_fail else None
    frame.block.exit = ir.Call(callee.function, atoms, then, failed)
    if failed is not None:
        frame.block = failed
        frame.leave_with(failed.parameters[0])
    frame.block = then
    if summary.result is NEVER:
        raise UnreachableError
    return Value(summary.result, then.parameters)


def _construct(frame: Frame, cls: type, arguments: Sequence[Value], keywords: Keywords) -> Value:
    if cls in registry.STRUCTS:
        return struct(cls, arguments)
    if issubclass(cls, BaseException) and not keywords:
        return struct(exceptions.Raised, [constant(cls), struct(tuple, arguments)])
    if issubclass(cls, enum.Enum):
        return call(frame, constant(enums.member_by_value), [constant(cls), *arguments], keywords)
    new = frame.world.class_attribute(cls, "__new__")
    new = getattr(new, "__func__", new)
    if issubclass(cls, tuple) and str(getattr(new, "__module__", "")).startswith("namedtuple_"):
        assert isinstance(new, types.FunctionType)
        fields = _bind(frame, _live_function(frame, new), [constant(cls), *arguments], keywords)
        return struct(cls, list(fields.values())[1:])
    if (cls is types.SimpleNamespace or (cls is object and not keywords)) and not arguments:
        instance = new_instance(frame, cls)
        for name, value in keywords.items():
            frame.store(instance, name, value)
        return instance
    if is_foreign(cls):
        raise functions.no_rule(cls)
    has_own_call = type(cls).__call__ is not type.__call__
    if not is_plain_class(cls) or has_own_call or hasattr(cls, "__del__"):
        raise RefusedError(
            f"`{cls.__name__}` has a built-in base class, `__new__`, `__del__` or a metaclass.",
            "Make it a plain class that keeps such a value in an attribute.",
        )
    if inspect.isabstract(cls):
        frame.fail(TypeError, f"Can't instantiate abstract class {cls.__name__}")
    instance = new_instance(frame, cls)
    init = frame.world.class_attribute(cls, "__init__")
    if init is not MISSING and init is not object.__init__:
        call(frame, constant(init), [instance, *arguments], keywords)
    elif arguments or keywords:
        frame.fail(TypeError, f"{cls.__name__}() takes no arguments")
    return instance


def new_instance(frame: Frame, cls: type) -> Value:
    """An object whose fields are all unset."""
    site = frame.site(cls)
    return Value(Reference(site), (frame.allocate(site),))
