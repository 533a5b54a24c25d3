"""A numba pass that makes ordinary Python compile and keep its meaning.

It resolves methods, `super()`, helpers and constants, and puts checked operations in place of
unchecked ones. It works on numba's IR, not on source, so a class typed on stdin compiles too.
"""

import collections
import enum
import inspect
import math
import operator
import random
from typing import Any

import numpy as np
from numba.core import ir, ir_utils

from vecconn.compiler import stores
from vecconn.compiler.constants import as_table, frozen, is_namespace, numba_knows
from vecconn.compiler.errors import CompileError, place
from vecconn.compiler.fingerprint import is_library, python_function
from vecconn.compiler.substitutes import SUBSTITUTES
from vecconn.compiler.views import View

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_TO_INTEGER = (int, round, math.floor, math.ceil, math.trunc, np.int64, np.int32)
_COMPARISONS = (operator.eq, operator.ne, operator.is_, operator.is_not, operator.contains)

_JOINS = ("concatenate", "hstack", "vstack", "stack")
_BOUNDS = {"a_min": 0, "min": 0, "a_max": 1, "max": 1}

_Known = collections.namedtuple("_Known", "value")
_Instance = collections.namedtuple("_Instance", "view variable after", defaults=[None])
_Bound = collections.namedtuple("_Bound", "function variable")


class Rewriter:
    def __init__(self, state: Any) -> None:
        self.function, self.arguments, self.linker = state.func_ir, state.args, state.linker
        self.checked = bool(state.flags.boundscheck)
        self.definitions = ir_utils.build_definitions(self.function.blocks)
        self.uses = collections.defaultdict(list)
        for block in self.function.blocks.values():
            for statement in block.body:
                for variable in statement.list_vars():
                    if variable is not getattr(statement, "target", None) or not isinstance(
                        statement, ir.Assign
                    ):
                        self.uses[variable.name].append(statement)
        self.facts: dict[str, Any] = {}
        self.first: Any = None
        self.body: list[Any] = []
        exits = [b for b in self.function.blocks.values() if isinstance(b.terminator, ir.Return)]
        self.result_is_stored = state.stored and len(exits) == 1

    def run(self) -> None:
        blocks = self.function.blocks
        for label in ir_utils.find_topo_order(blocks):
            self.scope, self.body = blocks[label].scope, []
            for statement in blocks[label].body:
                self.loc = statement.loc
                self.statement(statement)
            blocks[label].body = self.body
        self.function._definitions = ir_utils.build_definitions(blocks)

    def new(self, value: Any) -> Any:
        variable = self.scope.redefine("$vecconn", self.loc)
        self.body.append(ir.Assign(value, variable, self.loc))
        return variable

    def call(self, function: Any, *arguments: Any) -> Any:
        callee = self.new(ir.Global("vecconn", function, self.loc))
        return ir.Expr.call(callee, list(arguments), (), self.loc)

    def located(self, function: Any, *arguments: Any) -> None:
        self.new(self.call(function, *arguments, self.new(ir.Const(self.where(), self.loc))))

    def where(self) -> str:
        return place(self.loc.filename, self.loc.line)

    def statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            name = statement.target.name
            fact = self.fact(statement)
            single = len(self.definitions[name]) == 1
            if fact is not None and single:
                self.facts[name] = fact
            if isinstance(fact, _Known) and not isinstance(statement.value, ir.Const):
                statement.value = self.constant(fact.value, single)
            elif isinstance(fact, _Bound) or (isinstance(fact, _Instance) and fact.after):
                statement.value = ir.Const(None, self.loc)
            elif isinstance(statement.value, ir.Expr):
                statement.value = self.expression(statement.value, name)
        elif isinstance(statement, ir.SetAttr):
            self.set_attribute(statement)
            return
        elif isinstance(statement, ir.SetItem) and self.checked:
            self.located(stores.check_index, statement.target, statement.index)
            apart = self.apart(self.origin(statement.target), statement.value)
            self.located(stores.set_item, statement.target, statement.index, statement.value, apart)
            return
        self.body.append(statement)

    def apart(self, target: str | None, value: Any) -> Any:
        """A constant that says whether a value is sure not to overlap where it is stored."""
        source = self.origin(value)
        distinct = source != target and not {source, target} & {None, "fresh"}
        return self.new(
            ir.Const(distinct or (source == "fresh" and self.only_stored(value.name)), self.loc)
        )

    def origin(self, variable: Any) -> str | None:
        """The memory that an array is a view of, where that is plain to see."""
        value, *others = self.definitions[variable.name] or [None]
        operation = None if others else getattr(value, "op", "copy" * isinstance(value, ir.Var))
        if operation == "binop":
            return "fresh"
        if operation == "getattr":
            fact = self.facts.get(value.value.name)
            is_field = isinstance(fact, _Instance) and value.attr in fact.view.node.members
            return value.attr if is_field or value.attr in ("observation", "info") else None
        if operation in ("copy", "getitem"):
            found = self.origin(value if operation == "copy" else value.value)
            return None if found == "fresh" else found  # It has a name, so other views may exist.
        return None

    def set_attribute(self, statement: Any) -> None:
        found = self.class_attribute(self.facts.get(statement.target.name), statement.attr)
        if isinstance(found, property) and found.fset is not None:
            self.new(self.call(self.linker.link(found.fset), statement.target, statement.value))
        else:
            name = self.new(ir.Const(statement.attr, self.loc))
            apart = self.apart(statement.attr, statement.value)
            self.located(stores.set_attribute, statement.target, name, statement.value, apart)

    def class_attribute(self, fact: Any, name: str) -> Any:
        if not isinstance(fact, _Instance) or name in fact.view.node.members:
            return None
        order = type(fact.view.node.owner).__mro__
        order = order[order.index(fact.after) + 1 :] if fact.after else order
        return next((vars(base)[name] for base in order if name in vars(base)), None)

    def fact(self, statement: Any) -> Any:
        """What is known of an assignment's value before types are."""
        value = statement.value
        if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
            return None if value.value is ir.UNDEFINED else _Known(value.value)
        if isinstance(value, ir.Arg):
            kind = self.arguments[value.index]
            if isinstance(kind, View) and kind.node.owner is not None:
                self.first = self.first or _Instance(kind, statement.target)
                return _Instance(kind, statement.target)
            return None
        if isinstance(value, ir.Var):
            return self.facts.get(value.name)
        if not isinstance(value, ir.Expr):
            return None
        if value.op == "getattr":
            return self.attribute(self.facts.get(value.value.name), value.attr)
        if value.op == "call" and self.known(value.func) is super and self.first:
            return self.first._replace(
                after=self.known(value.args[0]) if value.args else self.own_class()
            )
        operands = [self.facts.get(variable.name) for variable in value.list_vars()]
        if not operands or not all(isinstance(operand, _Known) for operand in operands):
            return None
        if value.op == "binop" and value.fn in _COMPARISONS:
            left, right = self.known(value.lhs), self.known(value.rhs)
            if any(side is None or isinstance(side, str | enum.Enum) for side in (left, right)):
                return _Known(bool(value.fn(left, right)))
        if value.op == "getitem" and isinstance(self.known(value.value), dict):
            return _Known(self.known(value.value)[self.known(value.index)])
        return None

    def known(self, variable: Any) -> Any:
        fact = self.facts.get(variable.name)
        return fact.value if isinstance(fact, _Known) else None

    def own_class(self) -> type:
        function = self.function.func_id.func
        return function.__closure__[function.__code__.co_freevars.index("__class__")].cell_contents

    def attribute(self, fact: Any, name: str) -> Any:
        if isinstance(fact, _Known):
            if fact.value is np.random or fact.value is random:
                raise CompileError(
                    f"`{fact.value.__name__}.{name}` is one stream for the whole process, which no "
                    f"env's seed controls.{self.where()}\nDraw from `self.np_random`."
                )
            if is_namespace(fact.value) and hasattr(fact.value, name):
                return _Known(getattr(fact.value, name))
            return None
        if not isinstance(fact, _Instance) or name in fact.view.node.members:
            return None
        owner, found = fact.view.node.owner, self.class_attribute(fact, name)
        if name in vars(owner) and not fact.after:
            return _Known(vars(owner)[name])
        if isinstance(found, staticmethod):
            return _Known(found.__func__)
        if isinstance(found, classmethod):
            return _Bound(found.__func__, fact.variable)
        if inspect.isfunction(found) or hasattr(found, "_defn"):
            return _Bound(found, fact.variable)
        if isinstance(found, property) or not hasattr(type(owner), name):
            return None
        if name in getattr(owner, "_fields", ()) and not hasattr(owner, name):
            getattr(owner, name)  # Shared data without a value explains itself.
        return _Known(found)

    def constant(self, value: Any, single: bool) -> Any:
        if function := python_function(value):
            value = self.linker.link(function)
        elif value is any or value is all:
            value = SUBSTITUTES[value, 1]
        elif value is super or (is_namespace(value) and single and not numba_knows(value)):
            value = None  # Only its attributes are used, and those are resolved here.
        value = frozen(value)
        if value is None or type(value) in (bool, int, float, str):
            return ir.Const(value, self.loc)
        return ir.Global(getattr(value, "__name__", type(value).__name__), value, self.loc)

    def expression(self, value: Any, name: str) -> Any:
        if value.op == "getattr":
            fact: Any = self.facts.get(value.value.name)
            found = self.class_attribute(fact, value.attr)
            if isinstance(found, property):
                return self.call(self.linker.link(found.fget), fact.variable)
        elif value.op == "call":
            return self.function_call(value, name)
        elif not self.checked:
            return value
        elif value.op == "getitem":
            table = as_table(self.known(value.value))
            if table is not None and value.index.name not in self.facts:
                operands = value.value, value.index, self.new(ir.Global("table", table, self.loc))
                return self.call(
                    stores.look_up, *operands, self.new(ir.Const(self.where(), self.loc))
                )
            self.located(stores.check_index, value.value, value.index)
        elif value.op in ("binop", "inplace_binop"):
            if (value.fn if value.op == "binop" else value.immutable_fn) in _DIVISIONS:
                self.located(stores.check_divisor, value.lhs, value.rhs)
            if value.fn in (operator.pow, operator.ipow):
                self.located(stores.check_exponent, value.lhs, value.rhs)
            if (value.fn, 2) in SUBSTITUTES:
                return self.call(SUBSTITUTES[value.fn, 2], value.lhs, value.rhs)
        elif value.op == "build_list" and value.items and self.only_read(name):
            self.facts[name] = "tuple"
            items = self.new(ir.Expr.build_tuple(value.items, self.loc))
            return self.call(stores.uniform_tuple, items, self.new(ir.Const(None, self.loc)))
        elif value.op == "build_map" and self.only_stored(name):
            keys = [self.known(key) for key, _ in value.items]
            record = collections.namedtuple("display", map(str, keys), rename=True)  # type: ignore[misc]
            record.keys = keys  # type: ignore[attr-defined]
            return self.call(record, *(item for _, item in value.items))
        return value

    def function_call(self, call: Any, name: str) -> Any:
        fact = self.facts.get(call.func.name)
        if isinstance(fact, _Bound):
            function = fact.function
            linked = function
            if inspect.isfunction(function):
                linked = self.linker.link(function, self.only_stored(name))
            call.func = self.new(ir.Global(function.__name__, linked, self.loc))
            call.args = [fact.variable, *call.args]
            return call
        function = self.known(call.func)
        if not (self.checked and is_library(function)) or call.vararg:
            return call
        if function in _TO_INTEGER and len(call.args) == 1:
            self.located(stores.check_whole, call.args[0])
        if function is np.clip and {name for name, _ in call.kws} <= _BOUNDS.keys():
            bounds = sorted(call.kws, key=lambda pair: _BOUNDS[pair[0]])
            call.args, call.kws = [*call.args, *(value for _, value in bounds)], ()
        if function.__name__ in _JOINS and call.args:
            # numba joins only a tuple of arrays.
            display = self.definitions[call.args[0].name][0]
            if getattr(display, "op", "") in ("build_list", "build_tuple"):
                parts = [self.new(self.call(np.asarray, item)) for item in display.items]
                call.args = [self.new(ir.Expr.build_tuple(parts, self.loc)), *call.args[1:]]
        if (function, len(call.args)) in SUBSTITUTES and not call.kws:
            return self.call(SUBSTITUTES[function, len(call.args)], *call.args)
        # `out.observation = np.array([x, y])` needs no array.
        if (
            function is np.array
            and self.only_stored(name)
            and self.facts.get(call.args[0].name) == "tuple"
        ):
            dtype = [*call.args[1:], *(value for _, value in call.kws)]
            return self.call(
                stores.uniform_tuple, call.args[0], *dtype or [self.new(ir.Const(None, self.loc))]
            )
        return call

    def only_stored(self, name: str) -> bool:
        """Whether a value's one use is to be written into an array or a slot."""
        if len(self.uses[name]) != 1 or len(self.definitions[name]) != 1:
            return False
        use = self.uses[name][0]
        if isinstance(use, ir.Assign):
            passes_on = getattr(use.value, "op", "copy") in (
                "copy",
                "cast",
                "build_map",
                "build_tuple",
            )
            return passes_on and self.only_stored(use.target.name)
        if isinstance(use, ir.Return):
            return self.result_is_stored
        return isinstance(use, ir.SetItem | ir.SetAttr) and use.value.name == name

    def only_read(self, name: str) -> bool:
        """Whether a list can neither change nor be kept, so that a tuple does as well."""
        return self.only_stored(name) or (
            len(self.definitions[name]) == 1
            and all(self.reads(use, name) for use in self.uses[name])
        )

    def reads(self, use: Any, name: str) -> bool:
        if not isinstance(use, ir.Assign):
            return False
        value = use.value
        if isinstance(value, ir.Var):
            return self.only_read(use.target.name)
        if value.op == "call":
            callee = self.definitions[value.func.name][0]
            if getattr(callee, "op", "") == "getattr":
                return callee.attr in ("array", "choice", *_JOINS)
            return isinstance(callee, ir.Global) and callee.value in (any, all, sum, min, max)
        if value.op == "getitem":
            index = self.definitions[value.index.name][0]
            sliced = getattr(index, "op", "") == "call" and self.known(index.func) in (slice, None)
            return value.value.name == name and not sliced
        return value.op == "getiter" or (value.op == "binop" and value.fn is operator.contains)
