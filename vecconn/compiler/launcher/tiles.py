"""The loops of a kernel over one tile of envs, as LLVM's text.

Each loop is a function of its own whose columns are `noalias` arguments. That, and copying each
env's small entries to the stack, is what lets LLVM vectorise a step that was written for one env.
"""

import textwrap
from collections.abc import Sequence

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.plan import Column
from vecconn.compiler.native import arenas
from vecconn.compiler.native.instructions import in_memory
from vecconn.compiler.native.module import DEPTH, IN_PAIRS, NOT_UNROLLED, SCRATCH, Module
from vecconn.compiler.optimise.guards import FAILED, TENTATIVE

# An entry of up to this many items is copied to the stack, where LLVM turns it into registers.
STAGED_ITEMS = 32
# Two vectors of a step this short are run at once. A longer one would spill its registers.
_SHORT_STEP = 900
_PARAMETERS = "i64 %words, i64 %first, i64 %count, i64 %arena, i64 %list, i64 %tasks"
_REPORT_ALL = (
    f"call void @llvm.memcpy.p0.p0.i64(ptr %ids, ptr %statuses, i64 {4 * control.TILE}, i1 0)"
)


def _item_type(dtype: np.dtype[np.generic]) -> ir.Primitive:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return {1: "i8", 2: "i16", 4: "i32", 8: "i64"}[dtype.itemsize]  # type: ignore[return-value]


def _name_of(column: Column, position: int) -> str:
    """`simd` looks for the episode clocks by name."""
    return f"%{column.name}" if column.name in ("steps", "elapsed") else f"%c{position}"


def _word(name: str, index: int) -> str:
    return (
        f"{name}.at = getelementptr i64, ptr %table, i64 {index}\n{name} = load i64, ptr {name}.at"
    )


def _start(name: str, position: int) -> str:
    """The address of a column's entry for the tile's first env."""
    index = control.COLUMNS + 2 * position
    return "\n".join(
        [
            _word(f"{name}.base", index),
            _word(f"{name}.stride", index + 1),
            f"{name}.moved = mul i64 %first, {name}.stride",
            f"{name}.sum = add i64 {name}.base, {name}.moved",
            f"{name} = inttoptr i64 {name}.sum to ptr",
        ]
    )


class TileLoop:
    """`name(words, first, count, arena, list, tasks)` returns 0 or a failure.

    It runs a row function for `count` envs: from `first` on if it is `dense`, and else those whose
    distances from `first` are in the list. A tentative one that fails puts each env's status there.
    """

    def __init__(
        self, module: Module, name: str, row: ir.Function, columns: Sequence[Column], dense: bool
    ) -> None:
        self.module, self.name, self.row, self.dense = module, name, row, dense
        self.is_tentative = row.name == TENTATIVE
        self.slots = {slot.name: slot for slot in module.slots_used(row)}
        if self.is_tentative:
            self.slots[FAILED.name] = FAILED
        self.columns = {
            position: column
            for position, column in enumerate(columns)
            if column.slot in self.slots or (dense and column.role == "cleared")
        }
        self.allocas: list[str] = []
        self.before: list[str] = []
        self.after: list[str] = []

    def write(self, written: set[ir.Slot]) -> None:
        """`written` are the slots that the row function may change."""
        loads, arguments = ["%table = inttoptr i64 %words to ptr"], []
        for position, column in self.columns.items():
            name = _name_of(column, position)
            if column.role == "uniform":
                loads.append(_word(name, control.COLUMNS + 2 * position))
                self._set_word(column.slot, name)
            else:
                loads.append(_start(name, position))
                self._bind(column, name, self.slots.get(column.slot) in written)
            arguments.append(f"i64 {name}" if column.role == "uniform" else f"ptr noalias {name}")
        self._bind_launcher()
        everything = ", ".join([_PARAMETERS, *arguments])
        self.module.lines += [
            self._loop(everything),
            f"define i64 @{self.name}({_PARAMETERS}) nounwind {{",
            *loads,
            f"%failure = call i64 @{self.name}.loop({everything})\nret i64 %failure\n}}",
        ]

    def _slot(self, name: str) -> str:
        address = f"%slot{len(self.before)}"
        offset = self.module.offset_of(self.slots[name])
        self.before.append(f"{address} = getelementptr inbounds i8, ptr %context, i64 {offset}")
        return address

    def _set_word(self, name: str, word: str) -> None:
        if name not in self.slots:
            return
        slot, kind = self._slot(name), self.slots[name].primitive
        kind = in_memory(kind)
        if kind != "i64":
            self.before.append(
                f"{slot}.cast = {'inttoptr' if kind == 'ptr' else 'trunc'} i64 {word} to {kind}"
            )
            word = f"{slot}.cast"
        self.before.append(f"store {kind} {word}, ptr {slot}")

    def _bind_launcher(self) -> None:
        self.before.append("%env = add i64 %first, %row")
        for name, word in {
            FAILED.name: "0",
            "env": "%env",
            "tasks": "%tasks",
            DEPTH.name: "0",
        }.items():
            self._set_word(name, word)
        outcome = "%status = add i32 %raised, 0"
        if self.is_tentative:
            flag = self._slot(FAILED.name)
            outcome = f"%flag = load i8, ptr {flag}\n%wide = zext i8 %flag to i32\n"
            outcome += "%status = or i32 %raised, %wide\n%undo = icmp ne i32 %status, 0"
            # This keeps LLVM from sinking the loads into branches, where they would need masks.
            self.before.append("call void @llvm.sideeffect()")
        self.after.insert(0, f"%raised = extractvalue {{i32}} %returned, 0\n{outcome}")
        self._set_word(SCRATCH.name, "%arena")
        if SCRATCH.name in self.slots:
            # Each env reuses the memory of the one before, under other types: hence the fence.
            self.before += [
                'fence syncscope("singlethread") seq_cst\n%cursor = inttoptr i64 %arena to ptr',
                f"%newest.at = getelementptr i64, ptr %cursor, i64 {arenas.NEWEST}",
                "%newest = load i64, ptr %newest.at",
                f"%empty = add i64 %newest, {arenas.CHUNK_HEADER}\nstore i64 %empty, ptr %cursor",
            ]

    def _bind(self, column: Column, name: str, is_written: bool) -> None:
        item, home = _item_type(column.dtype), f"{name}.home"
        self.before.append(
            f"{home} = getelementptr inbounds [{column.size} x {item}], ptr {name}, i64 %row"
        )
        if column.by_value:
            slot = self._slot(column.slot)
            kind = in_memory(self.slots[column.slot].primitive)
            self.before.append(
                f"{name}.old = load {kind}, ptr {home}\nstore {kind} {name}.old, ptr {slot}"
            )
            if is_written:
                self._write_back(column, name, kind, slot)
            return
        place = home
        if self.dense and column.role != "memory" and 0 < column.size <= STAGED_ITEMS:
            place = self._stage(column, name, item)
        elif self.dense and column.role == "cleared":
            self.before.append(
                f"call void @llvm.memset.p0.i64(ptr {home}, i8 0, i64 {column.stride}, i1 0)"
            )
        if column.slot in self.slots:
            self.before.append(f"store ptr {place}, ptr {self._slot(column.slot)}")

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
        if self.is_tentative and (column.name.startswith("self.") or column.name == "running"):
            self.after.append(f"{name}.kept = select i1 %undo, {kind} {name}.old, {kind} {value}")
            value = f"{name}.kept"
        self.after.append(f"store {kind} {value}, ptr {name}.home")

    def _row_of(self, turn: str, row: str) -> str:
        if self.dense:
            return f"{row} = add i64 {turn}, 0"
        return f"{row}.at = getelementptr i64, ptr %ids, i64 {turn}\n{row} = load i64, ptr {row}.at"

    def _prefetch(self) -> str:
        """The step did not touch these columns, so their cache misses had better overlap."""
        lines = [self._row_of("%early", "%soon")]
        for position, column in self.columns.items():
            if column.role == "memory" or column.name.startswith("episode_"):
                lines += [
                    f"%cold{position} = getelementptr [{column.stride} x i8], "
                    f"ptr {_name_of(column, position)}, i64 %soon",
                    f"call void @llvm.prefetch.p0(ptr %cold{position}, i32 1, i32 3, i32 1)",
                ]
        return "\n".join(lines)

    def _loop(self, parameters: str) -> str:
        """A failure leaves no loop early, since only one that runs to its end can vectorise."""
        newline = "\n"
        is_short = self.is_tentative and len(list(self.row.instructions())) <= _SHORT_STEP
        return textwrap.dedent(f"""
            define internal i64 @{self.name}.loop({parameters}) noinline nounwind {{
            entry:
            %context = alloca [{len(self.module.slots) + 1} x i64]
            %statuses = alloca [{control.TILE} x i32]
            %ids = inttoptr i64 %list to ptr
            {newline.join(self.allocas)}
            br label %ahead
            ahead:
            %early = phi i64 [0, %entry], [%later, %ahead]
            {"" if self.dense else self._prefetch()}
            %later = add nuw nsw i64 %early, 1
            %is.ahead = icmp slt i64 %later, %count
            br i1 %is.ahead, label %ahead, label %visit
            visit:
            %turn = phi i64 [0, %ahead], [%next, %visit]
            {self._row_of("%turn", "%row")}
            {newline.join(self.before)}
            %returned = call {{i32}} {self.module.names[self.row]}(ptr %context)
            {newline.join(self.after)}
            %status.at = getelementptr inbounds i32, ptr %statuses, i64 %turn
            store i32 %status, ptr %status.at
            %next = add nuw nsw i64 %turn, 1
            %more = icmp slt i64 %next, %count
            br i1 %more, label %visit, label %any,
                !llvm.loop {IN_PAIRS if is_short else NOT_UNROLLED}
            any:
            %seen = phi i64 [0, %visit], [%onward, %any]
            %so.far = phi i32 [0, %visit], [%all, %any]
            %seen.at = getelementptr inbounds i32, ptr %statuses, i64 %seen
            %one = load i32, ptr %seen.at
            %all = or i32 %so.far, %one
            %onward = add nuw nsw i64 %seen, 1
            %is.left = icmp slt i64 %onward, %count
            br i1 %is.left, label %any, label %decide
            decide:
            %is.fine = icmp eq i32 %all, 0
            br i1 %is.fine, label %fine, label %report
            fine:
            ret i64 0
            report:
            {_REPORT_ALL if self.is_tentative else ""}
            br label %find
            find:
            %tried = phi i64 [0, %report], [%another, %find]
            %found.at = getelementptr inbounds i32, ptr %statuses, i64 %tried
            %found = load i32, ptr %found.at
            %another = add i64 %tried, 1
            %is.zero = icmp eq i32 %found, 0
            br i1 %is.zero, label %find, label %failed
            failed:
            {self._row_of("%tried", "%culprit")}
            %rank = sub i64 {control.TILE}, %culprit
            %high = shl i64 %rank, {control.ROW_SHIFT}
            %low = zext i32 %found to i64
            %failure = or i64 %high, %low
            ret i64 %failure
            }}
        """)
