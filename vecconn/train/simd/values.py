"""Traced numbers: one, or one for each lane. Floats remember how to be differentiated."""

import struct
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from vecconn.train.simd.tracing import current, named

Element = Literal["i1", "i8", "i16", "i32", "i64", "half", "float", "double"]
BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64}
# From the gradient by a result, its part in the gradient by one of the operands.
Rule = tuple["Value", Callable[["Value"], "Value"]]
_COMPARISONS = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq"}


class Value:
    """Python's numbers mix with these, and a single number with lanes. Integers wrap."""

    def __init__(self, text: str, element: Element, lanes: int = 1) -> None:
        self.text, self.element, self.lanes = text, element, lanes
        self.rules: Sequence[Rule] = ()
        self.order = current().fresh()

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def is_real(self) -> bool:
        return not self.element.startswith("i")

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("A traced value is not known yet. Use `when` or `where`.")

    def like(self, other: "Operand") -> "Value":
        """A number, with this one's element and lanes."""
        if isinstance(other, Value):
            assert other.element == self.element, f"{other} and {self} do not mix"
            return other.spread(self.lanes)
        return constant(other, self.element, self.lanes)

    def spread(self, lanes: int) -> "Value":
        """The same number in every lane."""
        if self.lanes >= lanes:
            return self
        kind = type_of(self.element, lanes)
        first = named(f"insertelement {kind} poison, {self}, i32 0")
        text = named(
            f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        )
        return Value(text, self.element, lanes)

    def derived(self, *rules: Rule) -> "Value":
        self.rules = rules
        return self

    def _pair(self, other: "Operand") -> tuple["Value", "Value"]:
        first = self.spread(other.lanes) if isinstance(other, Value) else self
        return first, first.like(other)

    def _operate(self, other: "Operand", on_integers: str, on_reals: str = "") -> "Value":
        a, b = self._pair(other)
        instruction = f"{on_reals} contract" if self.is_real else on_integers
        return Value(named(f"{instruction} {a}, {b.text}"), a.element, a.lanes)

    def __add__(self, other: "Operand") -> "Value":
        a, b = self._pair(other)
        return a._operate(b, "add", "fadd").derived((a, lambda g: g), (b, lambda g: g))

    def __sub__(self, other: "Operand") -> "Value":
        a, b = self._pair(other)
        return a._operate(b, "sub", "fsub").derived((a, lambda g: g), (b, lambda g: -g))

    def __mul__(self, other: "Operand") -> "Value":
        a, b = self._pair(other)
        return a._operate(b, "mul", "fmul").derived((a, lambda g: g * b), (b, lambda g: g * a))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __neg__(self) -> "Value":
        return self * -1

    def __truediv__(self, other: "Operand") -> "Value":
        """It has no gradient."""
        return self._operate(other, "", "fdiv")

    def __floordiv__(self, other: "Operand") -> "Value":
        """Of integers that are not negative, as is `%`."""
        return self._operate(other, "udiv")

    def __mod__(self, other: "Operand") -> "Value":
        return self._operate(other, "urem")

    def __and__(self, other: "Operand") -> "Value":
        return self._operate(other, "and")

    def __or__(self, other: "Operand") -> "Value":
        return self._operate(other, "or")

    def __xor__(self, other: "Operand") -> "Value":
        return self._operate(other, "xor")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lshift__(self, other: int) -> "Value":
        return self._operate(other, "shl")

    def __rshift__(self, other: int) -> "Value":
        """It shifts zeros in."""
        return self._operate(other, "lshr")

    def _compare(self, other: "Operand", relation: str) -> "Value":
        a, b = self._pair(other)
        test = f"fcmp o{relation}" if self.is_real else f"icmp {_COMPARISONS[relation]}"
        return Value(named(f"{test} {a}, {b.text}"), "i1", a.lanes)

    def __lt__(self, other: "Operand") -> "Value":
        return self._compare(other, "lt")

    def __le__(self, other: "Operand") -> "Value":
        return self._compare(other, "le")

    def __gt__(self, other: "Operand") -> "Value":
        return self._compare(other, "gt")

    def __ge__(self, other: "Operand") -> "Value":
        return self._compare(other, "ge")

    def equals(self, other: "Operand") -> "Value":
        return self._compare(other, "eq")

    def minimum(self, other: "Operand") -> "Value":
        """A NaN of its own stays, here and in `maximum` and `clamp`."""
        return where(self > other, other, self)

    def maximum(self, other: "Operand") -> "Value":
        return where(self < other, other, self)

    def clamp(self, low: "Operand", high: "Operand") -> "Value":
        return self.maximum(low).minimum(high)

    def intrinsic(self, name: str) -> "Value":
        """One of LLVM's functions of a float, such as "sqrt"."""
        text = named(f"call {self.type} @llvm.{name}.{_suffix(self)}({self})")
        return Value(text, self.element, self.lanes)

    def to(self, element: Element, is_signed: bool = True) -> "Value":
        """Convert. A float that an integer cannot hold gives the nearest that it can."""
        if element == self.element:
            return self
        if element == "i1":
            return ~self.equals(0)
        made, sign = (
            Value("", element, self.lanes),
            "s" if is_signed and self.element != "i1" else "u",
        )
        is_wider = BITS[element] > BITS[self.element]
        if self.is_real and not made.is_real:
            function = f"llvm.fpto{sign}i.sat.{_suffix(made)}.{_suffix(self)}"
            made.text = named(f"call {made.type} @{function}({self})")
            return made
        if made.is_real:
            cast = ("fpext" if is_wider else "fptrunc") if self.is_real else f"{sign}itofp"
        else:
            cast = ("sext" if sign == "s" else "zext") if is_wider else "trunc"
        made.text = named(f"{cast} {self} to {made.type}")
        return made

    def bits_as(self, element: Element) -> "Value":
        text = named(f"bitcast {self} to {type_of(element, self.lanes)}")
        return Value(text, element, self.lanes)

    def sum(self) -> "Value":
        """Over the lanes of a float."""
        function = f"llvm.vector.reduce.fadd.{_suffix(self)}"
        call = f"call reassoc {self.element} @{function}({self.element} -0.0, {self})"
        return Value(named(call), self.element)

    def lane(self, index: "Value | int") -> "Value":
        return Value(named(f"extractelement {self}, {as_index(index)}"), self.element)


Operand = Value | float


def type_of(element: Element, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(value: Value) -> str:
    element = f"f{BITS[value.element]}" if value.is_real else value.element
    return element if value.lanes == 1 else f"v{value.lanes}{element}"


def constant(number: float, element: Element, lanes: int = 1) -> Value:
    if element.startswith("i"):
        text = str(int(number) % 2 ** BITS[element])
    else:
        rounded = float(np.float32(number)) if element == "float" else number
        text = f"0x{struct.pack('>d', rounded).hex()}"
    return Value(text if lanes == 1 else f"splat ({element} {text})", element, lanes)


def as_index(index: Value | int) -> Value:
    return index if isinstance(index, Value) else constant(index, "i64")


def lane_numbers(lanes: int) -> Value:
    return Value(f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>", "i32", lanes)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    """At least one of the two must be traced."""
    traced = [each for each in (then, otherwise) if isinstance(each, Value)]
    model = constant(0, traced[0].element, max(each.lanes for each in (condition, *traced)))
    a, b = model.like(then), model.like(otherwise)
    chosen = Value(named(f"select {condition}, {a}, {b}"), a.element, a.lanes)
    return chosen.derived(
        (a, lambda g: where(condition, g, 0)), (b, lambda g: where(condition, 0, g))
    )


def shuffled(first: Value, second: Value, picks: Sequence[int]) -> Value:
    """Some lanes of two values that lie side by side."""
    mask = ", ".join(f"i32 {pick}" for pick in picks)
    text = named(f"shufflevector {first}, {second}, <{len(picks)} x i32> <{mask}>")
    return Value(text, first.element, len(picks))


def gradients(result: Value, by_result: Value, inputs: Sequence[Value]) -> list[Value]:
    """Reverse-mode differentiation, lane by lane. LLVM removes what no input needs."""
    totals, waiting = {result: by_result}, {result}
    while waiting:
        # The latest first, so that all of a value's uses have been counted.
        value = max(waiting, key=lambda each: each.order)
        waiting.remove(value)
        for operand, rule in value.rules if value not in set(inputs) else ():
            part = rule(totals[value])
            totals[operand] = totals[operand] + part if operand in totals else part
            waiting.add(operand)
    return [totals.get(each, each.like(0)) for each in inputs]
