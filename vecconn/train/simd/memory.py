"""Traced addresses and variables."""

import numpy as np
import numpy.typing as npt

from vecconn.train.simd.tracing import do, named
from vecconn.train.simd.values import Element, Operand, Value, as_index, constant, type_of

Index = Value | int
_REALS: dict[int, Element] = {2: "half", 4: "float", 8: "double"}
_INTEGERS: dict[int, Element] = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}


class Pointer:
    """To the items of an array. An integer is read as 64 bits, and a store converts."""

    def __init__(self, text: str, dtype: npt.DTypeLike) -> None:
        self.text, self.dtype = text, np.dtype(dtype)
        self.element = (_REALS if self.dtype.kind == "f" else _INTEGERS)[self.dtype.itemsize]

    def __add__(self, index: Index) -> "Pointer":
        if isinstance(index, int) and index == 0:
            return self
        step = f"getelementptr inbounds {self.element}, ptr {self.text}, {as_index(index)}"
        return Pointer(named(step), self.dtype)

    def view(self, dtype: npt.DTypeLike) -> "Pointer":
        return Pointer(self.text, dtype)

    def address(self) -> Value:
        return Value(named(f"ptrtoint ptr {self.text} to i64"), "i64")

    def load(self, lanes: int = 1) -> Value:
        """The items from here on, as they are."""
        kind = type_of(self.element, lanes)
        text = named(f"load {kind}, ptr {self.text}, align {self.dtype.itemsize}")
        return Value(text, self.element, lanes)

    def store(self, value: Value) -> None:
        assert value.element == self.element
        do(f"store {value}, ptr {self.text}, align {self.dtype.itemsize}")

    def real(self, index: Index, element: Element = "float") -> Value:
        """An item of any dtype, as a float."""
        return (self + index).load().to(element, self.dtype.kind == "i")

    def __getitem__(self, index: Index) -> Value:
        item = (self + index).load()
        if self.dtype.kind == "b":
            return item.to("i1")
        return item if item.is_real else item.to("i64", self.dtype.kind == "i")

    def __setitem__(self, index: Index, value: Operand) -> None:
        if not isinstance(value, Value):
            value = constant(value, self.element)
        if self.dtype.kind == "b":
            value = value.to("i1")
        (self + index).store(value.to(self.element, self.dtype.kind != "u" or not value.is_real))

    def copy_from(self, source: "Pointer", count: Index) -> None:
        size = as_index(count) * self.dtype.itemsize
        do(f"call void @llvm.memmove.p0.p0.i64(ptr {self.text}, ptr {source.text}, {size}, i1 0)")

    def clear(self, count: Index) -> None:
        size = as_index(count) * self.dtype.itemsize
        do(f"call void @llvm.memset.p0.i64(ptr {self.text}, i8 0, {size}, i1 0)")


def on_stack(dtype: npt.DTypeLike, count: int) -> Pointer:
    size = count * np.dtype(dtype).itemsize
    return Pointer(named(f"alloca [{size} x i8], align 64", in_prologue=True), dtype)


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._like, self._place = first, named(f"alloca {first.type}", in_prologue=True)
        self.value = first

    @property
    def value(self) -> Value:
        like = self._like
        return Value(named(f"load {like.type}, ptr {self._place}"), like.element, like.lanes)

    @value.setter
    def value(self, new: Operand) -> None:
        do(f"store {self._like.like(new)}, ptr {self._place}")
