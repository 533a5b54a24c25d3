"""Types one function and emits its IR, with one method for each kind of operation."""

import inspect
import logging
import operator
import types

import numpy as np

from vecconn.compiler import graphs, ir
from vecconn.compiler.errors import RefusedError
from vecconn.compiler.frontend import attributes, calls, displays, intrinsics, operators, tuples
from vecconn.compiler.frontend.code import Edge, Kind, Operation
from vecconn.compiler.frontend.control import Control, is_hidden
from vecconn.compiler.frontend.frame import NO_KEYWORDS, Keywords
from vecconn.compiler.frontend.program import Program, Specialisation, Summary
from vecconn.compiler.frontend.types import (
    UNBOUND,
    UNKNOWN,
    Closure,
    Constant,
    Origin,
    Resumption,
    Struct,
    Type,
    class_of,
    is_known,
    known_value,
    members_of,
    number_class,
    tuple_items,
)
from vecconn.compiler.frontend.values import (
    UnreachableError,
    Value,
    constant,
    struct,
    variables,
)
from vecconn.compiler.kernel import Failure
from vecconn.compiler.library import cursors, exceptions, functions, registry, syntax
from vecconn.compiler.library.arrays import elementwise
from vecconn.compiler.world import MISSING

# These look at unknown values themselves. Any other operation on one gives another.
_TAKE_UNKNOWN = {Kind.MOVE, Kind.LOAD, Kind.CALL, Kind.BRANCH, Kind.NEXT, Kind.RETURN, Kind.YIELD}
# While only these run, no array changes, so arithmetic on arrays can wait for its consumer.
_HARMLESS = {Kind.CONSTANT, Kind.LOAD, Kind.GLOBAL, Kind.LOAD_CELL, Kind.ATTRIBUTE, Kind.TUPLE}
_HARMLESS_ROUTINES = {"get_item", "make_slice", "negative"}
_FORMATTING = ("format_value", "join_text")
_LITERAL = Origin("a literal")
_DONE = Constant(cursors.DONE)


def interpret(program: Program, specialisation: Specialisation) -> Summary:
    specialisation.callees, specialisation.refusals, specialisation.python_calls = {}, [], {}
    specialisation.accesses, specialisation.python_places = {}, set()
    try:
        return Interpreter(program, specialisation).summarise()
    except RefusedError as error:
        program.has_refused = True
        if is_hidden(specialisation):
            return Summary(UNKNOWN, refusal=error.refusal)
        place = next(iter(Interpreter(program, specialisation).flow.blocks[0].operations)).place
        specialisation.refusals.append(error.refusal._replace(place=place))
        return Summary(UNKNOWN)


class Interpreter(Control):
    def __init__(self, program: Program, specialisation: Specialisation) -> None:
        super().__init__(program, specialisation)
        self.body = specialisation.body
        self.runs_user_code = not self.is_library
        # The operations whose array results have not been computed yet.
        self.waiting: set[Operation] = set()

    def summarise(self) -> Summary:
        specialisation, function = self.specialisation, self.specialisation.function
        for name, of in zip(self.body.names, specialisation.types, strict=True):
            self.variables[name] = Value(of, variables(of))
        entry = self.block
        entry.parameters = tuple(a for each in self.variables.values() for a in each.atoms)  # type: ignore[misc]
        if self.body.entry == 0:
            for index, name in enumerate(self.body.code.co_freevars):
                cell = struct(functions.LiveCell, [constant(self.body.outermost), constant(index)])
                self.variables.setdefault(name, cell)
        self.walk(self.body.entry)
        result = self.inference.join_all(value.type for _, value in self.returns)
        # Only then must results grow. Others may change freely, as what is `known` does.
        if result is not UNKNOWN and (specialisation.is_reentered or specialisation.recursive):
            result = specialisation.returned = self.inference.join(specialisation.returned, result)
        for block, value in self.returns:
            self.block = block
            self.block.exit = ir.Return(self.convert(value, result))
        function.blocks = graphs.postorder([entry], ir.Block.successors)[::-1]
        function.results = result.leaves
        if specialisation.recursive:
            function.too_deep = self.status_of(RecursionError, "maximum recursion depth exceeded")
        straight = len(function.blocks) == 1 and isinstance(entry.exit, ir.Return)
        acts = specialisation.accesses or any(map(_acts, entry.instructions))
        does_nothing = straight and not result.leaves and not acts
        can_fail = self.can_fail or specialisation.recursive
        return Summary(result, can_fail, does_nothing, self.runs_user_code, self.calls_python)

    def call(self, callee: Value, *arguments: Value, keywords: Keywords = NO_KEYWORDS) -> Value:
        return calls.call(self, callee, arguments, keywords)

    def get_attribute(self, owner: Value, name: str) -> Value:
        return owner if owner.type is UNKNOWN else attributes.get(self, owner, name)

    def note_call(self, callee: Specialisation) -> None:
        if callee.summary.calls_python:
            self.note_python_call()
        if callee.summary.runs_user_code:
            self.runs_user_code = True
            self.stop_waiting()

    def stop_waiting(self) -> None:
        """An array may change here, so what still waits has to be computed where it stands."""
        if self.waiting:
            self.specialisation.eager |= self.waiting
            self.specialisation.stale = True

    def execute(self, operation: Operation) -> None:
        kind = operation.kind
        arguments = [self.variables.get(name) or Value(UNBOUND) for name in operation.arguments]
        if self.waiting:
            self.waiting = {each for each in self.waiting if each.consumer is not operation}
            if not _is_harmless(operation):
                self.stop_waiting()
        if (
            self.program.has_refused
            and kind not in _TAKE_UNKNOWN
            and any(each.type is UNKNOWN for each in arguments)
        ):
            result = Value(UNKNOWN)
        else:
            result = _HANDLERS[kind](self, *arguments)
        if result is not None and operation.targets:
            self.variables[operation.targets[0]] = result
        if operation.edges:
            self.waiting = set()

    # Variables.

    def on_constant(self) -> Value:
        return self.lift(self.operation.constant, _LITERAL)

    def on_move(self, value: Value) -> Value:
        return value

    def on_unbind(self) -> Value:
        return Value(UNBOUND)

    def bound(self, value: Value, error: type[Exception]) -> Value:
        """The value of a variable, which must have been assigned."""
        if not attributes.may_be_unbound(value):
            return value
        members = [each for each in members_of(value.type) if each is not UNBOUND]
        name = self.operation.arguments[0]
        message = f"cannot access the variable '{name}' before it has a value"
        if name == ".handled":
            error, message = RuntimeError, "No active exception to reraise"
        if not members:
            self.fail(error, message)
        self.fail_if(self.holds(value, UNBOUND), error, message)
        return self.narrow(value, members)

    def on_load(self, value: Value) -> Value:
        self.variables[self.operation.arguments[0]] = found = self.bound(value, UnboundLocalError)
        return found

    def on_load_global(self) -> Value:
        name = self.operation.name
        found = self.world.global_value(self.body.outermost, name)  # type: ignore[arg-type]
        if found is MISSING:
            raise RefusedError(f"`{name}` is not defined.", "Define or import it first.")
        return self.lift(found, Origin(name))

    def on_import_module(self) -> Value:
        found = self.world.imported(self.operation.name)
        if found is MISSING:
            raise RefusedError(
                "this module has not been imported yet.", "Move the import to the top of the file."
            )
        return constant(found)

    def on_make_cell(self, value: Value) -> Value:
        if self.operation.name not in self.flow.cells:
            return value
        cell = calls.new_instance(self, functions.Cell)
        self.store(cell, "value", value)
        return cell

    def on_load_cell(self, cell: Value) -> Value:
        name = self.operation.arguments[0]
        if cell.type.kind is functions.LiveCell:
            function, index = (known_value(each.type) for each in cell.items())
            cell = self.lift(self.world.cell(function, index), Origin(name))  # type: ignore[arg-type]
        elif cell.type.kind is functions.Cell:
            cell = self.load(cell, "value")
        return self.bound(
            cell, NameError if name in self.body.code.co_freevars else UnboundLocalError
        )

    def on_store_cell(self, cell: Value, value: Value) -> Value:
        if self.operation.name not in self.flow.cells:
            return value
        if cell.type.kind is not functions.Cell:
            raise RefusedError(
                f"this changes `{self.operation.name}`, which all envs share.",
                "Keep the value in an attribute of the env.",
                is_shared_write=True,
            )
        self.store(cell, "value", value)
        return cell

    # Attributes and operators.

    def on_attribute(self, owner: Value) -> Value:
        return attributes.get(self, owner, self.operation.name)

    def on_set_attribute(self, owner: Value, value: Value) -> None:
        self.run(setattr, owner, constant(self.operation.name), value)

    def on_binary(self, left: Value, right: Value) -> Value:
        symbol = self.operation.name
        in_place = symbol not in operators.BY_SYMBOL
        function = operators.BY_SYMBOL[symbol[:-1] if in_place else symbol]
        if not (_is_numeric(left.type) and _is_numeric(right.type)) or function is operator.matmul:
            left, right = self.computed(left), self.computed(right)
        result = operators.binary(self, function, left, right, in_place)
        consumer = self.operation.consumer
        if consumer and _is_deferred(result.type) and self.can_wait_for(consumer):
            self.waiting.add(self.operation)
            return result
        return self.computed(result)

    on_compare = on_binary

    def can_wait_for(self, consumer: Operation) -> bool:
        if self.operation in self.specialisation.eager:
            return False
        if consumer.kind is Kind.ROUTINE and consumer.name == "set_item":
            return consumer.arguments[2] in self.operation.targets
        if consumer.kind is Kind.BINARY and consumer.name not in operators.BY_SYMBOL:
            return consumer.arguments[1] in self.operation.targets
        return consumer.kind in (Kind.BINARY, Kind.COMPARE)

    def computed(self, value: Value) -> Value:
        return self.run(elementwise.computed, value) if _is_deferred(value.type) else value

    def on_routine(self, *arguments: Value) -> Value:
        name = self.operation.name
        if (renamed := tuples.routine(name, *arguments)) is not None:
            return renamed
        if name in _FORMATTING and _is_a_message(self.operation):
            if all(is_known(each.type) for each in arguments):
                return self.run(getattr(syntax, name), *arguments)
            # Python formats the message, and only if it is raised to the caller, or logged.
            return struct(exceptions.Message, [constant(name), struct(tuple, arguments)])
        if name == "set_item" and class_of(arguments[0].type) is not np.ndarray:
            arguments = (*arguments[:2], self.computed(arguments[2]))
        if name == "is_instance" and not self.is_library and not self.program.catches:
            self.program.catches = True
            self.program.catching.changed()
        return self.run(getattr(syntax, name), *arguments)

    # Displays and functions.

    def on_build_tuple(self, *items: Value) -> Value:
        return struct(tuple, items)

    def on_build_list(self, items: Value) -> Value:
        return self.dispatch(items, lambda each: displays.make_list(self, each))

    def on_build_dict(self, keys: Value, values: Value) -> Value:
        consumer = self.operation.consumer
        is_handed_on = consumer is not None and consumer.kind in (Kind.TUPLE, Kind.RETURN)
        return displays.make_dict(
            self, keys, values, is_handed_on or self.operation.name == "merged"
        )

    def on_merge_dicts(self, display: Value, other: Value) -> Value:
        return displays.merge(self, display, other, self.operation.constant == "DICT_MERGE")

    def on_part(self, parts: Value) -> Value:
        position = self.operation.constant
        assert isinstance(position, int)
        return parts.items()[position]

    def on_make_function(self, *given: Value) -> Value:
        code = self.operation.constant
        assert isinstance(code, types.CodeType)
        parts = dict(zip(self.operation.keywords, given, strict=True))
        named = {}
        if "keyword_defaults" in parts:
            named = displays.entries_of(self, parts["keyword_defaults"]) or {}
        items = [
            parts.get("defaults", constant(())),
            constant(tuple(named)),
            struct(tuple, list(named.values())),
            parts.get("cells", constant(())),
        ]
        return struct(Closure(code, self.body.outermost), items)  # type: ignore[arg-type]

    def on_call(self, callee: Value, *given: Value) -> Value:
        target = callee.type.value if isinstance(callee.type, Constant) else None
        is_error = isinstance(target, type) and issubclass(target, BaseException)
        if not (is_error or _logs(callee)):
            given = tuple(map(self.spelt_out, given))
        consumer = self.operation.consumer
        if consumer and consumer.name == "iterate" and consumer.kind is Kind.ROUTINE:
            # Nobody else sees this iterator, so its state can stay in registers.
            callee = (
                constant(cursors.DIRECT[id(target)]) if id(target) in cursors.DIRECT else callee
            )
        count = len(given) - len(self.operation.keywords)
        keywords = dict(zip(self.operation.keywords, given[count:], strict=True))
        return self.call(callee, *given[:count], keywords=keywords)

    def spelt_out(self, value: Value) -> Value:
        if value.type.kind is not exceptions.Message:
            return value
        routine, arguments = value.items()
        parts = map(self.spelt_out, arguments.items())
        return self.run(getattr(syntax, str(known_value(routine.type))), *parts)

    def on_call_spread(self, callee: Value, positional: Value, named: Value | None = None) -> Value:
        keywords = {} if named is None else displays.entries_of(self, named)
        if keywords is None:
            raise RefusedError(
                "the keys after `**` must be known before the code runs.",
                "Pass each keyword by itself.",
            )
        by_name = {str(name): value for name, value in keywords.items()}

        def spread(pair: list[Value]) -> Value:
            function, items = pair
            if tuple_items(items.type) is None:
                items = self.run(syntax.as_arguments, items, constant(_most_arguments(function)))
                return self.dispatch_all([function, items], spread)
            return self.call(function, *items.items(), keywords=by_name)

        items = tuples.routine("as_tuple", positional) or self.run(syntax.as_tuple, positional)
        return self.dispatch_all([callee, items], spread)

    def on_unsupported(self) -> None:
        cause = f"{self.operation.name} does not compile."
        if self.operation.name.endswith(" global"):
            way_round = "Keep the value in an attribute of the env."
            raise RefusedError(cause, way_round, is_shared_write=True)
        raise RefusedError(cause)

    # The ends of blocks.

    def on_jump(self) -> None:
        self.follow(self.operation.edges[0])

    def on_branch(self, condition: Value) -> None:
        tested = operators.truth(self, condition)
        if is_known(tested.type):
            self.follow(self.operation.edges[0 if known_value(tested.type) else 1])
            return
        before, found = self.variables, tested.narrowing
        blocks = self.fork(
            ir.TRUE if tested.type is UNKNOWN else tested.atoms[0],
            self.body.code in registry.GUARDS,
        )
        for block, edge, taken in zip(blocks, self.operation.edges, (True, False), strict=True):
            self.block, self.variables = block, before
            if found is not None:
                narrowed = self.narrow(found.tested, found.if_true if taken else found.if_false)
                self.variables = {
                    n: narrowed if v is found.tested else v for n, v in before.items()
                }
            self.follow(edge)

    def on_next_item(self, cursor: Value) -> None:
        body, done = self.operation.edges
        step = tuples.step(cursor) or self.call(self.get_attribute(cursor, "step"))
        if step.type is UNKNOWN:
            self.follow(done)
            self.continue_with(body, step, step)
            return

        def go(outcome: Value) -> Value:
            if outcome.type == _DONE:
                self.follow(done)
            else:
                item, following = outcome.items()
                self.continue_with(body, following, item)
            raise UnreachableError

        self.dispatch(step, go)

    def continue_with(self, body: Edge, cursor: Value, item: Value) -> None:
        self.variables |= zip(self.operation.targets, (cursor, item), strict=True)
        self.follow(body)

    def on_return_value(self, value: Value) -> None:
        if self.body.entry == 0:
            self.returns.append((self.block, value))
        elif value.type == Constant(None):
            self.returns.append((self.block, Value(_DONE)))
        else:
            raise RefusedError("a generator cannot return a value.", "Yield the value.")

    def paused(self) -> Value:
        (edge,) = self.operation.edges
        live = self.carried_by(edge)
        head = Resumption(self.body.code, self.body.outermost, edge.offset, tuple(live))  # type: ignore[arg-type]
        return struct(head, list(live.values()))

    def on_start_generator(self) -> None:
        generator = self.run(cursors.Generator, self.paused())
        self.returns.append((self.block, generator))

    def on_yield_value(self, item: Value) -> None:
        self.returns.append((self.block, struct(tuple, [item, self.paused()])))

    def on_raise_error(self, raised: Value) -> None:
        self.dispatch(raised, self.raise_one)

    def raise_one(self, raised: Value) -> Value:
        if isinstance(raised.type, Constant) and isinstance(raised.type.value, type):
            raised = self.call(raised)
        head = raised.type.head if isinstance(raised.type, Struct) else None
        if head is exceptions.Caught:
            self.leave_with(raised.atoms[0])
            raise UnreachableError
        if head is not exceptions.Raised:
            self.fail(TypeError, "exceptions must derive from BaseException")
        named, arguments = raised.items()
        cls = known_value(named.type)
        assert isinstance(cls, type)
        given = known_value(arguments.type) if is_known(arguments.type) else None
        assert given is None or isinstance(given, tuple)
        if given is None and self.is_library:
            # Handing the details to Python is too slow for an error that may well be caught.
            self.program.catching.readers.add(self.specialisation)
            given = () if self.program.catches else None
        if given is None:
            intrinsics.report(self, named, arguments)
        self.leave_with(self.program.status(Failure(cls, given, not self.is_library)))
        raise UnreachableError


_HANDLERS = {kind: getattr(Interpreter, f"on_{kind.value}") for kind in Kind}


def _acts(instruction: ir.Instruction) -> bool:
    return not isinstance(instruction.operation, ir.Compute | ir.Load | ir.ReadSlot)


def _is_harmless(operation: Operation) -> bool:
    if operation.kind in (Kind.BINARY, Kind.COMPARE):
        return operation.name in operators.BY_SYMBOL
    if operation.kind is Kind.ROUTINE:
        return operation.name in _HARMLESS_ROUTINES
    return operation.kind in _HARMLESS


def _is_deferred(of: Type) -> bool:
    return any(getattr(each, "head", None) is elementwise.Deferred for each in members_of(of))


def _is_numeric(of: Type) -> bool:
    return all(number_class(a) or class_of(a) is np.ndarray for a in members_of(of))


def _logs(callee: Value) -> bool:
    if isinstance(callee.type, Struct) and callee.type.head is functions.Method:
        return class_of(callee.items()[1].type) in (logging.Logger, logging.RootLogger)
    return getattr(getattr(callee.type, "value", None), "__module__", None) == "logging"


def _is_a_message(operation: Operation) -> bool:
    """Whether an f-string, or a part of one, is in `raise Error(...)` or is a sole argument."""
    consumer = operation.consumer
    if consumer is not None and consumer.kind is Kind.ROUTINE and consumer.name == "join_text":
        consumer = consumer.consumer
    if consumer is None or consumer.kind is not Kind.CALL:
        return False
    if consumer.consumer is None:
        return len(consumer.arguments) == 2
    return consumer.consumer.kind is Kind.RAISE


def _most_arguments(function: Value) -> int | None:
    """How many positional arguments a function or a class of the user's takes at most."""
    if isinstance(function.type, Struct) and function.type.head is functions.Method:
        function = function.items()[0]
    if isinstance(function.type, Struct) and isinstance(function.type.head, Closure):
        code = function.type.head.code
    else:
        target = getattr(function.type, "value", None)
        if isinstance(target, type):
            target = target.__new__ if issubclass(target, tuple) else target.__init__
        if not isinstance(target, types.FunctionType):
            return None
        code = target.__code__
    return None if code.co_flags & inspect.CO_VARARGS else code.co_argcount
