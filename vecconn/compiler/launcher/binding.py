"""LLVM's text that puts one env's entries where a row function finds them, and takes them back.

The text runs where `%context`, `%row` and each column's address have values.
"""

from collections.abc import Mapping

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.launcher.plan import Column
from vecconn.compiler.native import arenas
from vecconn.compiler.native.instructions import in_memory
from vecconn.compiler.native.module import SCRATCH, Module

# An entry of up to this many items is copied to the stack, where LLVM turns it into registers.
STAGED_ITEMS = 32


def _item_type(dtype: np.dtype[np.generic]) -> ir.Primitive:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return {1: "i8", 2: "i16", 4: "i32", 8: "i64"}[dtype.itemsize]  # type: ignore[return-value]


class Binding:
    """Collects the lines.

    Args:
        slots: By name, those that the row function uses.
        is_step: Whether it is a step, which stages its small entries and clears its infos.
        can_undo: Whether the env's state is to stay as it was where `%undo` is true.

    Attributes:
        allocas: The lines for the start of the function.
        before: Those before the call.
        after: Those after it.
    """

    def __init__(
        self, module: Module, slots: Mapping[str, ir.Slot], is_step: bool, can_undo: bool = False
    ) -> None:
        self.module, self.slots, self.is_step, self.can_undo = module, slots, is_step, can_undo
        self.allocas: list[str] = []
        self.before: list[str] = []
        self.after: list[str] = []

    def needs(self, column: Column) -> bool:
        return column.slot in self.slots or (self.is_step and column.role == "cleared")

    def slot(self, name: str) -> str:
        """The address of a slot."""
        address = f"%slot{len(self.before)}"
        offset = self.module.offset_of(self.slots[name])
        self.before.append(f"{address} = getelementptr inbounds i8, ptr %context, i64 {offset}")
        return address

    def set_word(self, name: str, word: str) -> None:
        if name not in self.slots:
            return
        slot, kind = self.slot(name), self.slots[name].primitive
        kind = in_memory(kind)
        if kind != "i64":
            self.before.append(
                f"{slot}.cast = {'inttoptr' if kind == 'ptr' else 'trunc'} i64 {word} to {kind}"
            )
            word = f"{slot}.cast"
        self.before.append(f"store {kind} {word}, ptr {slot}")

    def empty_scratch(self, arena: str) -> None:
        """Use this arena for temporaries."""
        self.set_word(SCRATCH.name, arena)
        if SCRATCH.name in self.slots:
            # Each env reuses the memory of the one before, under other types: hence the fence.
            self.before += [
                f'fence syncscope("singlethread") seq_cst\n%cursor = inttoptr i64 {arena} to ptr',
                f"%newest.at = getelementptr i64, ptr %cursor, i64 {arenas.NEWEST}",
                "%newest = load i64, ptr %newest.at",
                f"%empty = add i64 %newest, {arenas.CHUNK_HEADER}\nstore i64 %empty, ptr %cursor",
            ]

    def bind(self, column: Column, name: str, is_written: bool, row: str = "%row") -> None:
        """`name` is the column's address, and `is_written` whether the code may change its slot."""
        item, home = _item_type(column.dtype), f"{name}.home"
        self.before.append(
            f"{home} = getelementptr inbounds [{column.size} x {item}], ptr {name}, i64 {row}"
        )
        if column.by_value:
            slot = self.slot(column.slot)
            kind = in_memory(self.slots[column.slot].primitive)
            self.before.append(
                f"{name}.old = load {kind}, ptr {home}\nstore {kind} {name}.old, ptr {slot}"
            )
            if is_written:
                self._write_back(column, name, kind, slot)
            return
        place = home
        if self.is_step and column.role != "memory" and 0 < column.size <= STAGED_ITEMS:
            place = self._stage(column, name, item)
        elif self.is_step and column.role == "cleared":
            self.before.append(
                f"call void @llvm.memset.p0.i64(ptr {home}, i8 0, i64 {column.stride}, i1 0)"
            )
        if column.slot in self.slots:
            self.before.append(f"store ptr {place}, ptr {self.slot(column.slot)}")

    def _stage(self, column: Column, name: str, item: str) -> str:
        self.allocas.append(f"{name}.staged = alloca [{column.size} x {item}]")
        for index in range(column.size):
            at, value = f"{name}.{index}", "zeroinitializer"
            for end in ("home", "staged"):
                self.before.append(
                    f"{at}.{end} = getelementptr inbounds {item}, ptr {name}.{end}, i64 {index}"
                )
            if column.role in ("state", "input"):
                self.before.append(f"{at}.old = load {item}, ptr {at}.home")
                value = f"{at}.old"
            self.before.append(f"store {item} {value}, ptr {at}.staged")
            if column.role != "input":
                self._write_back(column, at, item, f"{at}.staged")
        return f"{name}.staged"

    def _write_back(self, column: Column, name: str, kind: str, source: str) -> None:
        self.after.append(f"{name}.new = load {kind}, ptr {source}")
        value = f"{name}.new"
        # The exact step must start from the state that this one did.
        if self.can_undo and (column.name.startswith("self.") or column.name == "running"):
            self.after.append(f"{name}.kept = select i1 %undo, {kind} {name}.old, {kind} {value}")
            value = f"{name}.kept"
        self.after.append(f"store {kind} {value}, ptr {name}.home")
