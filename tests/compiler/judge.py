"""Runs small functions compiled and as plain Python, and compares values, state and errors."""

import ast
import hashlib
import linecache
import sys
import textwrap
import warnings
from typing import NamedTuple

import numpy as np
import specimens
from gymnasium import spaces

import vecconn
from vecconn.backends.compiled.backend import CompiledBackend
from vecconn.backends.compiled.comparison import difference
from vecconn.backends.compiled.trial import advance
from vecconn.compiler.build import build_kernel
from vecconn.compiler.launcher.plan import NativePlan, Variation
from vecconn.compiler.ownership import contents, walk
from vecconn.compiler.schema.reader import OWN_GENERATOR

# The values of `n`, `k` and `x` in turn. They reach the code as state, so nothing is folded.
INPUTS = [(3, -2, 1.5), (0, 5, -0.25), (-7, 1, 0.0), (2, 0, 1e3), (1, 3, 0.7)]
TOLERANCE = 1e-6


@vecconn.compiled
class Bench(vecconn.SingleAgentEnvironment):
    which: int
    n: int
    k: int
    x: float

    def initialize(self):
        return vecconn.InteractionDefinition(spaces.Discrete(1), spaces.Discrete(1))

    def reset(self, out):
        pass

    def step(self, action, out):
        pass


class Outcome(NamedTuple):
    error: type | None
    result: object
    state: object
    generator: object


def as_function(snippet):
    """A snippet's last line is its result. `s` is an object that lasts from call to call."""
    *lines, last = textwrap.dedent(snippet).strip().splitlines()
    *statements, result = last.split("; ")
    body = "\n".join([*lines, *statements, f"return {result}"])
    return "def program(s, rng, n, k, x):\n" + textwrap.indent(body, "    ")


def define(source, tree=None, **extra):
    """Run source whose lines can be shown in errors. Returns its namespace."""
    filename = f"<program {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    namespace = vars(specimens) | extra
    with warnings.catch_warnings(action="ignore"):
        exec(compile(tree or source, filename, "exec"), namespace)
    return namespace


class _Watch(ast.NodeTransformer):
    """Passes each computed value through `watch`."""

    def watched(self, node):
        self.generic_visit(node)
        return ast.Call(ast.Name("watch", ast.Load()), [node], [])

    visit_BinOp = visit_UnaryOp = visit_Call = watched

    def visit_AugAssign(self, node):
        self.generic_visit(node)
        return [node, ast.Expr(ast.Call(ast.Name("watch_all", ast.Load()), [], []))]

    def visit_match_case(self, node):
        node.body = [self.visit(each) for each in node.body]
        return node


class Reference:
    """Plain Python, which notes whether it went where compiled code says that it stops."""

    def __init__(self, source):
        self.excused, self.state = set(), specimens.State()
        self.generator = np.random.default_rng(0)
        tree = ast.fix_missing_locations(_Watch().visit(ast.parse(source)))
        self.function = define(source, tree, watch=self.watch, watch_all=self.watch_all)["program"]

    def watch(self, value):
        # The specimens' own code is not watched, and may double a number.
        if type(value) is int and abs(value) >= 2**62:
            self.excused.add(OverflowError)
        if isinstance(value, complex):
            self.excused.add(ValueError)
        return value

    def watch_all(self):
        variables = list(sys._getframe(1).f_locals.values())
        for holder in walk([variables], set()):
            for value in contents(holder):
                self.watch(value)

    def run(self, inputs):
        error = result = None
        try:
            with warnings.catch_warnings(action="ignore"):
                result = self.function(self.state, self.generator, *inputs)
        except Exception as raised:
            error = type(raised)
        return Outcome(error, result, self.state, self.generator)


class Compiled:
    """One env that runs one of several programs a step."""

    def __init__(self, sources, level):
        functions = {f"f{i}": define(source)["program"] for i, source in enumerate(sources)}
        lines = ["def step(self, action, out):"]
        for i in range(len(sources)):
            call = f"f{i}(self.state{i}, self.np_random, self.n, self.k, self.x)"
            lines.append(f"    if self.which == {i}: self.result{i} = {call}")
        env = type("Programs", (Bench,), {"step": define("\n".join(lines), **functions)["step"]})()
        for i in range(len(sources)):
            vars(env).update({f"state{i}": specimens.State(), f"result{i}": None})
        # Without this, state that is only read would be a constant, and be folded.
        states = {f"state{i}": [] for i in range(len(sources))}
        kernel, _ = build_kernel(NativePlan(env), Variation(states), level)
        self.backend = CompiledBackend(env, 1, kernel=kernel)

    def start(self, which):
        self.which = which
        advance(self.backend, None, 0)
        self.backend.set_attr(range(1), "which", [which])

    def run(self, inputs):
        backend, error = self.backend, None
        for name, value in zip("nkx", inputs, strict=True):
            backend.set_attr(range(1), name, [value])
        try:
            advance(backend, np.zeros(1, np.int64), 0)
        except Exception as raised:
            error, self.message = type(raised), str(raised)
        generator, storage = backend.streams.generator(0), backend.state.storage
        reader = storage.reader(0, lambda value: generator if value is OWN_GENERATOR else value)
        names = {f"state{self.which}", f"result{self.which}"} & storage.kernel.attributes.keys()
        values = storage.read(0, reader, names)
        result = None if error else values.get(f"result{self.which}")
        return Outcome(error, result, values[f"state{self.which}"], generator)


def disagreement(source, compiled, which, inputs=INPUTS):
    """None, or the first wrong answer of one program."""
    reference = Reference(source)
    compiled.start(which)
    for given in inputs:
        expected, found = reference.run(given), compiled.run(given)
        if found.error in reference.excused:
            return None
        if expected.error and found.error and issubclass(expected.error, found.error):
            expected = expected._replace(error=found.error)
        if expected.error is not found.error:
            said = compiled.message if found.error else f"gives {found.result!r}"
            return (
                f"With {given}, Python raises {expected.error}, and compiled {found.error}: {said}"
            )
        for name in ("result", "state", "generator"):
            if wrong := difference(getattr(expected, name), getattr(found, name), TOLERANCE):
                return f"With {given}, Python's {name} is not compiled code's{wrong}"
    return None


def verdict(snippet, level=1):
    source = as_function(snippet)
    return disagreement(source, Compiled([source], level), 0)
