"""Reads the bytecode of Python 3.11 to 3.14. Only this file knows how they differ.

Bytecode is what Python has loaded, whatever has become of the source file since.
"""

import collections
import dis
import itertools
import sys
import types
from collections.abc import Callable

from vecconn.compiler.errors import Place
from vecconn.compiler.frontend.code import Block, Code, Edge, Kind, Operation, Stack

_IGNORED = {
    *("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "CACHE", "COPY_FREE_VARS", "TO_BOOL"),
    "NOT_TAKEN",
}
# Instructions that are one call of a library routine: its name, and how many values it pops.
_ROUTINES = {
    "BINARY_SUBSCR": ("get_item", 2),
    "UNARY_NEGATIVE": ("negative", 1),
    "UNARY_POSITIVE": ("positive", 1),
    "UNARY_INVERT": ("invert", 1),
    "UNARY_NOT": ("is_false", 1),
    "GET_ITER": ("iterate", 1),
    "GET_YIELD_FROM_ITER": ("iterate", 1),
}
# These leave their argument on the stack.
_QUESTIONS = {"GET_LEN": "length", "MATCH_SEQUENCE": "is_sequence", "MATCH_MAPPING": "is_mapping"}
_INTRINSICS = {
    "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE",
    "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE",
    "INTRINSIC_STOPITERATION_ERROR": "NOP",
}
_ALIASES = {
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "LOAD_FAST_LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_CLOSURE": "LOAD_FAST",
    "POP_ITER": "POP_TOP",
    "JUMP_BACKWARD": "JUMP_FORWARD",
    "JUMP_BACKWARD_NO_INTERRUPT": "JUMP_FORWARD",
    "CLEANUP_THROW": "RERAISE",
}
_FUNCTION_PARTS = {
    16: "annotations",
    8: "cells",
    4: "annotations",
    2: "keyword_defaults",
    1: "defaults",
}
_COMMON_CONSTANTS = {"AssertionError": AssertionError, "NotImplementedError": NotImplementedError}
_WORDS = {
    "STORE_GLOBAL": "an assignment to a global",
    "DELETE_GLOBAL": "the deletion of a global",
    "DELETE_ATTR": "the deletion of an attribute",
    "DELETE_DEREF": "the deletion of a variable that an inner function uses",
    "LOAD_BUILD_CLASS": "a class definition inside a function",
}


def decode(source: types.CodeType) -> Code:
    return _Decoder(source).run()


class _Decoder:
    """Follows the stack through each block. A method named like an instruction handles it."""

    def __init__(self, source: types.CodeType) -> None:
        self.source = source
        self.cells = {*source.co_cellvars, *source.co_freevars}
        bytecode = dis.Bytecode(source)
        self.handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        listed = list(bytecode)
        self.instructions = {each.offset: each for each in listed}
        self.following = {a.offset: b.offset for a, b in itertools.pairwise(listed)}
        self.starts = {each.argval for each in listed if each.opcode in dis.hasjrel}
        self.blocks: dict[int, Block] = {}
        self.waiting: list[int] = []
        self.names = 0
        self.converted = ""
        self.place = Place(source.co_filename, source.co_firstlineno)

    def run(self) -> Code:
        self.edge(0, ())
        while self.waiting:
            self.read_block(self.waiting.pop())
        for block in self.blocks.values():
            _link_consumers(block)
        return Code(self.source, self.blocks)

    def read_block(self, offset: int) -> None:
        self.block = self.blocks[offset]
        self.stack = list(self.block.stack)
        self.definitions: dict[str | None, Operation] = {}
        self.keywords: tuple[str, ...] = ()
        self.ended = False
        while not self.ended:
            self.instruction = instruction = self.instructions[offset]
            self.locate(instruction)
            self.handler = self.handler_at(offset)
            self.offset = offset = self.following.get(offset, -1)
            self.dispatch(instruction.opname)
            if not self.ended and offset in self.starts:
                self.end(Kind.JUMP, (), self.edge(offset))

    def locate(self, instruction: dis.Instruction) -> None:
        at = instruction.positions
        if at is not None and at.lineno:
            columns = (at.col_offset, at.end_col_offset) if at.lineno == at.end_lineno else ()
            self.place = Place(self.source.co_filename, at.lineno, *columns)

    def handler_at(self, offset: int) -> Edge | None:
        for entry in self.handlers:
            if entry.start <= offset < entry.end:
                kept = (*self.stack[: entry.depth], *[None] * entry.lasti)
                self.edge(entry.target, (*kept, "exception"))
                return Edge(entry.target, kept)
        return None

    def dispatch(self, opname: str) -> None:
        opname = _ALIASES.get(opname, opname)
        method: Callable[[], None] | None = getattr(self, opname.lower(), None)
        if opname in _IGNORED:
            return
        if opname in _ROUTINES:
            name, count = _ROUTINES[opname]
            self.stack.append(self.routine(name, *self.pop_many(count)))
        elif opname in _QUESTIONS:
            self.stack.append(self.routine(_QUESTIONS[opname], self.peek()))
        elif opname.startswith("POP_JUMP"):
            self.pop_and_branch(opname)
        elif method is not None:
            method()
        else:
            self.end(Kind.UNSUPPORTED, ()).name = _WORDS.get(opname, "this statement")

    # The stack, and the operations.

    @property
    def count(self) -> int:
        return self.instruction.arg or 0

    def fresh(self) -> str:
        self.names += 1
        return f"${self.names}"

    def peek(self, depth: int = 1) -> str:
        name = self.stack[-depth]
        assert name is not None
        return name

    def pop(self) -> str:
        name = self.peek()
        self.stack.pop()
        return name

    def pop_many(self, count: int) -> list[str]:
        """The top entries that hold values, lowest first."""
        popped = [self.stack.pop() for _ in range(count)]
        return [name for name in reversed(popped) if name is not None]

    def do(self, kind: Kind, *arguments: str, name: str = "") -> Operation:
        operation = Operation(kind, (), arguments, self.place, name, handler=self.handler)
        self.block.operations.append(operation)
        return operation

    def value(self, kind: Kind, *arguments: str, name: str = "", constant: object = None) -> str:
        target = self.fresh()
        self.definitions[target] = operation = self.do(kind, *arguments, name=name)
        operation.targets, operation.constant = (target,), constant
        return target

    def constant(self, value: object) -> str:
        return self.value(Kind.CONSTANT, constant=value)

    def routine(self, name: str, *arguments: str) -> str:
        return self.value(Kind.ROUTINE, *arguments, name=name)

    def edge(self, offset: int, stack: Stack | None = None) -> Edge:
        stack = tuple(self.stack) if stack is None else stack
        if offset not in self.blocks:
            self.blocks[offset] = Block(tuple(name and self.fresh() for name in stack))
            self.waiting.append(offset)
        return Edge(offset, stack)

    def end(self, kind: Kind, arguments: tuple[str, ...], *edges: Edge) -> Operation:
        operation = self.do(kind, *arguments)
        operation.edges, self.ended = edges, True
        return operation

    def take_back(self, name: str | None, *kinds: Kind) -> Operation | None:
        """Remove the operation that began a display, so that a fuller one can take its place."""
        operation = self.definitions.get(name)
        if operation is None or operation.kind not in kinds:
            return None
        self.block.operations.remove(self.definitions.pop(name))
        return operation

    def pop_top(self) -> None:
        self.stack.pop()

    def push_null(self) -> None:
        self.stack.append(None)

    def copy(self) -> None:
        self.stack.append(self.stack[-self.count])

    def swap(self) -> None:
        self.stack[-1], self.stack[-self.count] = self.stack[-self.count], self.stack[-1]

    # Variables.

    def load_const(self) -> None:
        value = self.instruction.argval
        if isinstance(value, slice):
            self.stack += map(self.constant, (value.start, value.stop, value.step))
            self.stack.append(self.slice_of(3))
        else:
            self.stack.append(self.constant(value))

    def load_common_constant(self) -> None:
        """The others ask whether `all`, `any` or `tuple` is the builtin, to take a short cut.

        Told that it is not, the code makes the plain call, as earlier versions do.
        """
        self.stack.append(self.constant(_COMMON_CONSTANTS.get(self.instruction.argrepr, ...)))

    def load_assertion_error(self) -> None:
        self.stack.append(self.constant(AssertionError))

    def load_variable(self, name: str) -> None:
        self.stack.append(self.value(Kind.MOVE if name in self.cells else Kind.LOAD, name))

    def store_variable(self, name: str) -> None:
        self.do(Kind.MOVE, self.pop()).targets = (name,)

    def load_fast(self) -> None:
        self.load_variable(self.instruction.argval)

    def store_fast(self) -> None:
        self.store_variable(self.instruction.argval)

    def load_fast_load_fast(self) -> None:
        for name in self.instruction.argval:
            self.load_variable(name)

    def store_fast_store_fast(self) -> None:
        for name in self.instruction.argval:
            self.store_variable(name)

    def store_fast_load_fast(self) -> None:
        stored, loaded = self.instruction.argval
        self.store_variable(stored)
        self.load_variable(loaded)

    def load_fast_and_clear(self) -> None:
        self.stack.append(self.value(Kind.MOVE, self.instruction.argval))
        self.do(Kind.UNBIND).targets = (self.instruction.argval,)

    def delete_fast(self) -> None:
        self.value(Kind.LOAD, self.instruction.argval)
        self.do(Kind.UNBIND).targets = (self.instruction.argval,)

    def make_cell(self) -> None:
        name = self.instruction.argval
        self.do(Kind.MAKE_CELL, name, name=name).targets = (name,)

    def load_deref(self) -> None:
        self.stack.append(self.value(Kind.LOAD_CELL, self.instruction.argval))

    def store_deref(self) -> None:
        name = self.instruction.argval
        self.do(Kind.STORE_CELL, name, self.pop(), name=name).targets = (name,)

    def load_global(self) -> None:
        self.stack += [None] * (self.count & 1)
        self.stack.append(self.value(Kind.GLOBAL, name=self.instruction.argval))

    def import_name(self) -> None:
        level, names = (self.definitions[name].constant for name in self.pop_many(2))
        name = "." * int(str(level)) + self.instruction.argval
        self.stack.append(self.value(Kind.IMPORT, name=name if names else name.partition(".")[0]))

    def import_from(self) -> None:
        self.stack.append(self.value(Kind.ATTRIBUTE, self.peek(), name=self.instruction.argval))

    # Attributes, items and operators.

    def load_attr(self) -> None:
        if sys.version_info >= (3, 12) and self.count & 1:
            self.load_method()
        else:
            self.stack.append(self.value(Kind.ATTRIBUTE, self.pop(), name=self.instruction.argval))

    def load_method(self) -> None:
        self.stack += None, self.value(Kind.ATTRIBUTE, self.pop(), name=self.instruction.argval)

    def load_super_attr(self) -> None:
        name = "" if self.count & 2 else "super"
        self.stack.append(self.value(Kind.CALL, *self.pop_many(3), name=name))
        self.load_attr()

    def store_attr(self) -> None:
        self.do(Kind.SET_ATTRIBUTE, self.pop(), self.pop(), name=self.instruction.argval)

    def store_subscr(self) -> None:
        value, container, key = self.pop_many(3)
        self.routine("set_item", container, key, value)

    def delete_subscr(self) -> None:
        self.routine("delete_item", *self.pop_many(2))

    def slice_of(self, count: int) -> str:
        return self.routine("make_slice", *self.pop_many(count))

    def build_slice(self) -> None:
        self.stack.append(self.slice_of(self.count))

    def binary_slice(self) -> None:
        self.stack.append(self.slice_of(2))
        self.dispatch("BINARY_SUBSCR")

    def store_slice(self) -> None:
        self.stack.append(self.slice_of(2))
        self.store_subscr()

    def binary_op(self) -> None:
        if self.instruction.argrepr == "[]":
            self.dispatch("BINARY_SUBSCR")
            return
        self.stack.append(self.value(Kind.BINARY, *self.pop_many(2), name=self.instruction.argrepr))

    def compare_op(self) -> None:
        self.stack.append(self.value(Kind.COMPARE, *self.pop_many(2), name=self.instruction.argval))

    def push_test(self, name: str) -> None:
        result = self.routine(name, *self.pop_many(2))
        self.stack.append(self.routine("is_false", result) if self.count else result)

    def is_op(self) -> None:
        self.push_test("is_same")

    def contains_op(self) -> None:
        self.push_test("is_in")

    def call_intrinsic_1(self) -> None:
        self.dispatch(_INTRINSICS.get(self.instruction.argrepr, "UNKNOWN"))

    # Displays.

    def tuple_of(self, names: list[str]) -> str:
        return self.value(Kind.TUPLE, *names)

    def build_tuple(self) -> None:
        self.stack.append(self.tuple_of(self.pop_many(self.count)))

    def build_list(self) -> None:
        self.stack.append(self.value(Kind.LIST, self.tuple_of(self.pop_many(self.count))))

    def build_set(self) -> None:
        self.stack.append(self.routine("make_set", self.tuple_of(self.pop_many(self.count))))

    def build_map(self) -> None:
        names = self.pop_many(2 * self.count)
        keys, values = self.tuple_of(names[::2]), self.tuple_of(names[1::2])
        self.stack.append(self.value(Kind.DICT, keys, values))

    def build_const_key_map(self) -> None:
        keys = self.pop()
        self.stack.append(self.value(Kind.DICT, keys, self.tuple_of(self.pop_many(self.count))))

    def add_to(self, method: str, *items: str) -> None:
        self.value(
            Kind.CALL, self.value(Kind.ATTRIBUTE, self.peek(self.count), name=method), *items
        )

    def extend_display(self, items: str) -> bool:
        begun = self.take_back(self.stack[-self.count], Kind.LIST)
        if begun is not None:
            joined = self.routine("spread", begun.arguments[0], items)
            self.stack[-self.count] = self.value(Kind.LIST, joined)
        return begun is not None

    def list_append(self) -> None:
        item = self.pop()
        if not self.extend_display(self.tuple_of([item])):
            self.add_to("append", item)

    def list_extend(self) -> None:
        items = self.pop()
        if not self.extend_display(items):
            self.add_to("extend", items)

    def list_to_tuple(self) -> None:
        items = self.pop()
        begun = self.take_back(items, Kind.LIST)
        self.stack.append(begun.arguments[0] if begun else self.routine("as_tuple", items))

    def set_add(self) -> None:
        self.add_to("add", self.pop())

    def set_update(self) -> None:
        self.add_to("update", self.pop())

    def map_add(self) -> None:
        self.add_to("__setitem__", *self.pop_many(2))

    def dict_update(self) -> None:
        entries, display = self.pop(), self.peek(self.count)
        begun = self.definitions.get(display)
        if begun is None or begun.kind not in (Kind.DICT, Kind.MERGE):
            self.add_to("update", entries)
            return
        begun.name = "merged"
        self.stack[-self.count] = self.value(
            Kind.MERGE, display, entries, constant=self.instruction.opname
        )

    dict_merge = dict_update

    def unpack(self, before: int, after: int | None) -> None:
        parts = self.routine("unpack", self.pop(), self.constant(before), self.constant(after))
        count = before if after is None else before + 1 + after
        self.stack += [self.value(Kind.PART, parts, constant=i) for i in reversed(range(count))]

    def unpack_sequence(self) -> None:
        self.unpack(self.count, None)

    def unpack_ex(self) -> None:
        self.unpack(self.count & 255, self.count >> 8)

    # F-strings.

    def push_formatted(self, conversion: int, has_specification: bool) -> None:
        specification = self.pop() if has_specification else self.constant("")
        self.stack.append(
            self.routine("format_value", self.pop(), self.constant(conversion), specification)
        )

    def format_value(self) -> None:
        self.push_formatted(self.count & 3, bool(self.count & 4))

    def convert_value(self) -> None:
        self.push_formatted(self.count, False)
        self.converted = self.peek()

    def format_simple(self) -> None:
        # A second step would keep a message from being made only when it is shown.
        if self.peek() != self.converted:
            self.push_formatted(0, False)

    def format_with_spec(self) -> None:
        self.push_formatted(0, True)

    def build_string(self) -> None:
        self.stack.append(self.routine("join_text", *self.pop_many(self.count)))

    # Functions and calls.

    def function_of(self, code: object, parts: dict[str, str]) -> None:
        parts.pop("annotations", None)
        self.stack.append(name := self.value(Kind.FUNCTION, *parts.values(), constant=code))
        self.definitions[name].keywords = tuple(parts)

    def make_function(self) -> None:
        code = self.take_back(self.pop(), Kind.CONSTANT)
        assert code is not None
        flags = [flag for flag in _FUNCTION_PARTS if flag & self.count]
        self.function_of(code.constant, {_FUNCTION_PARTS[flag]: self.pop() for flag in flags})

    def set_function_attribute(self) -> None:
        begun = self.take_back(self.pop(), Kind.FUNCTION)
        assert begun is not None
        parts = dict(zip(begun.keywords, begun.arguments, strict=True))
        self.function_of(begun.constant, parts | {_FUNCTION_PARTS[self.count]: self.pop()})

    def kw_names(self) -> None:
        self.keywords = self.source.co_consts[self.count]

    def call_kw(self) -> None:
        names = self.definitions[self.pop()].constant
        assert isinstance(names, tuple)
        self.keywords = names
        self.call()

    def call(self) -> None:
        callee, *arguments = self.pop_many(self.count + 2)
        named = self.definitions.get(callee)
        if named and named.kind is Kind.GLOBAL and named.name == "super" and not arguments:
            names = "__class__", self.source.co_varnames[0]
            arguments = [self.value(Kind.LOAD_CELL, name) for name in names]
            self.stack.append(self.value(Kind.CALL, callee, *arguments, name="super"))
            return
        self.stack.append(name := self.value(Kind.CALL, callee, *arguments))
        self.definitions[name].keywords, self.keywords = self.keywords, ()

    def call_function_ex(self) -> None:
        count = 4 if sys.version_info >= (3, 14) else 3 + (self.count & 1)
        self.stack.append(self.value(Kind.CALL_SPREAD, *self.pop_many(count)))

    def return_value(self) -> None:
        self.end(Kind.RETURN, (self.pop(),))

    def return_const(self) -> None:
        self.end(Kind.RETURN, (self.constant(self.instruction.argval),))

    def suspend(self, kind: Kind, *yielded: str) -> None:
        self.end(kind, yielded, self.edge(self.offset, (*self.stack, self.constant(None))))

    def return_generator(self) -> None:
        self.suspend(Kind.START)

    def yield_value(self) -> None:
        self.suspend(Kind.YIELD, self.pop())

    # Branches and loops.

    def jump_forward(self) -> None:
        self.end(Kind.JUMP, (), self.edge(self.instruction.argval))

    def branch(self, condition: str, jumps_if: bool, kept: Stack = ()) -> None:
        jump = self.edge(self.instruction.argval, (*self.stack, *kept))
        onward = self.edge(self.offset)
        self.end(Kind.BRANCH, (condition,), *((jump, onward) if jumps_if else (onward, jump)))

    def pop_and_branch(self, opname: str) -> None:
        condition = self.pop()
        if opname.endswith("NONE"):
            condition = self.routine("is_same", condition, self.constant(None))
        self.branch(condition, opname.endswith(("IF_TRUE", "IF_NONE")))

    def jump_if_true_or_pop(self) -> None:
        self.branch(condition := self.pop(), True, (condition,))

    def jump_if_false_or_pop(self) -> None:
        self.branch(condition := self.pop(), False, (condition,))

    def next_item(self, left_over: Stack) -> None:
        cursor, targets = self.pop(), (self.fresh(), self.fresh())
        body = self.edge(self.offset, (*self.stack, *targets))
        done = self.edge(self.instruction.argval, (*self.stack, *left_over))
        self.end(Kind.NEXT, (cursor,), body, done).targets = targets

    def for_iter(self) -> None:
        self.next_item((None, None) if sys.version_info >= (3, 12) else ())

    def end_for(self) -> None:
        self.pop_many(1 if sys.version_info >= (3, 13) else 2)

    def send(self) -> None:
        """`yield from`, as a loop."""
        sent = self.pop()
        result = self.routine("delegated_result", sent)
        self.next_item((None, result) if sys.version_info >= (3, 12) else (result,))

    def end_send(self) -> None:
        del self.stack[-2]

    def match_class(self) -> None:
        self.stack.append(self.routine("match_class", *self.pop_many(3), self.constant(self.count)))

    def match_keys(self) -> None:
        self.stack.append(self.routine("match_keys", self.peek(2), self.peek()))

    # Exceptions.

    def raise_varargs(self) -> None:
        raised = self.pop_many(self.count)[:1]
        if not raised:
            raised = [self.value(Kind.LOAD, ".handled")]
        self.end(Kind.RAISE, tuple(raised))

    def reraise(self) -> None:
        self.end(Kind.RAISE, (self.pop(),))

    def push_exc_info(self) -> None:
        raised = self.pop()
        self.stack += self.value(Kind.MOVE, ".handled"), raised
        self.do(Kind.MOVE, raised).targets = (".handled",)

    def pop_except(self) -> None:
        self.store_variable(".handled")

    def check_exc_match(self) -> None:
        classes = self.pop()
        self.stack.append(self.routine("is_instance", self.peek(), classes))

    def before_with(self) -> None:
        manager = self.pop()
        enter = self.value(Kind.ATTRIBUTE, manager, name="__enter__")
        self.stack.append(self.value(Kind.ATTRIBUTE, manager, name="__exit__"))
        self.stack.append(self.value(Kind.CALL, enter))

    def load_special(self) -> None:
        self.stack += self.value(Kind.ATTRIBUTE, self.pop(), name=self.instruction.argrepr), None

    def with_except_start(self) -> None:
        leave = self.peek(5 if sys.version_info >= (3, 14) else 4)
        self.stack.append(self.routine("leave_with_error", leave, self.peek()))


def _link_consumers(block: Block) -> None:
    users = collections.defaultdict(list)
    for operation in block.operations:
        for name in operation.arguments:
            users[name].append(operation)
    passed_on = {name for edge in block.edges() for name in edge.stack}
    for operation in block.operations:
        if len(operation.targets) == 1:
            (name,) = operation.targets
            if name.startswith("$") and len(users[name]) == 1 and name not in passed_on:
                operation.consumer = users[name][0]
