"""What one thread of a GPU does, as LLVM's text for any processor.

`run_thread(thread, threads, parameters...)` checks, steps and if need be resets the envs `thread`,
`thread + threads` and so on. `protocol` explains the parameters.
"""

import textwrap
from collections.abc import Sequence

from vecconn.compiler import ir
from vecconn.compiler.gpu import protocol as p
from vecconn.compiler.kernel import Parameter
from vecconn.compiler.launcher import control
from vecconn.compiler.launcher.binding import Binding
from vecconn.compiler.launcher.plan import Column, Plan
from vecconn.compiler.native import arenas
from vecconn.compiler.native.module import HEAP, Module, result_type
from vecconn.compiler.optimise import placement
from vecconn.compiler.schema import tape

# Set to a status where the code has come to a call of Python.
WANTED_PYTHON = ir.Slot("wanted python", ir.STATUS)
# Every array that a kernel is given starts at a multiple of this.
ALIGNMENT = 16
_WORDS = (
    *(p.NUM_ENVS, p.COMMAND, p.LAUNCH, p.MISFITS, p.CHANGES, p.NUM_CHANGES, p.ROOTS, p.NUM_ROOTS),
    *(p.SPARE, p.SPARE_BYTES, p.SCRATCH_BYTES, p.HEAP_RESERVE, p.TAPE_WORDS),
)
# A step writes these before it reads them, so each step can be given new ones.
RESULTS = ("rewards", "terminated", "truncated")


def is_tape(column: Column) -> bool:
    return " tape " in column.name


def is_option(column: Column) -> bool:
    return column.role == "input" and column.name.startswith("self.")


class Grid:
    """Adds `run_thread` to a module that has the rows, `take_changes` and `make_room`.

    Args:
        collects: Whether the rows take memory from the envs' heaps.
        loops: Whether there may be fewer threads than envs.

    Attributes:
        columns: Those that the code uses.
    """

    def __init__(
        self,
        module: Module,
        plan: Plan,
        columns: Sequence[Column],
        check: ir.Function,
        step: ir.Function,
        boundary: ir.Function,
        collects: bool,
        loops: bool,
    ) -> None:
        self._module, self._plan, self._collects = module, plan, collects
        self._loops = loops
        self._check, self._step, self._boundary = check, step, boundary
        used = {slot.name for row in (check, step, boundary) for slot in module.slots_used(row)}
        used |= {column.slot for column in [*plan.observations, *plan.infos]}
        self.columns = [column for column in columns if column.slot in used]
        self.parameters = [Parameter(name, False) for name in _WORDS]
        self.parameters += [Parameter(p.FAILURE, True), Parameter(p.ALARM, True)]
        for column in self.columns:
            self.parameters.append(Parameter(column.name, column.role != "uniform"))
            if is_option(column):
                self.parameters.append(Parameter(p.mask_of(column.name), False))
        self.parameters += [Parameter(p.copy_of(each.name), True) for each in plan.observations]
        self._names = {each.name: f"%p{at}" for at, each in enumerate(self.parameters)}

    def write(self) -> None:
        self._module.lines += [
            self._row_function("step_env", self._step, self._check),
            self._row_function("boundary_env", self._boundary, None),
            self._report(),
            self._run_env(),
            self._run_thread(),
        ]

    def _listed(self, attributes: str = "") -> str:
        return ", ".join(
            f"{f'ptr {attributes}' if each.is_address else 'i64'} {self._names[each.name]}"
            for each in self.parameters
        )

    def _row_function(self, name: str, row: ir.Function, check: ir.Function | None) -> str:
        """Returns the status, and whether the env is flagged."""
        module, rows = self._module, [row] if check is None else [check, row]
        slots = {slot.name: slot for each in rows for slot in module.slots_used(each)}
        slots[WANTED_PYTHON.name] = WANTED_PYTHON
        binding = Binding(module, slots, is_step=check is not None)
        written = placement.all_slots(row, ir.WriteSlot)
        for column in filter(binding.needs, self.columns):
            self._bind(binding, column, slots.get(column.slot) in written)
        words = {"env": "%row", "tasks": "%tasks", p.MISFITS: self._names[p.MISFITS]}
        for slot, word in (words | {WANTED_PYTHON.name: "0"}).items():
            binding.set_word(slot, word)
        binding.empty_scratch("%arena")
        wanted, newline = binding.slot(WANTED_PYTHON.name), "\n"
        verdict = "%verdict = add i64 0, 0"
        if check is not None:
            kind = result_type(check)
            verdict = f"%checked = call {kind} {module.names[check]}(ptr %context)\n"
            verdict += f"%verdict = extractvalue {kind} %checked, 1"
        return textwrap.dedent(f"""
            define internal {{i32, i1}} @{name}(
                i64 %row, i64 %arena, i64 %tasks, {self._listed(f"noalias align {ALIGNMENT}")}
            ) alwaysinline nounwind {{
            entry:
            %context = alloca [{len(module.slots) + 1} x i64]
            {newline.join(binding.allocas)}
            {newline.join(binding.before)}
            {verdict}
            %refusal = trunc i64 %verdict to i32
            %is.allowed = icmp eq i32 %refusal, 0
            br i1 %is.allowed, label %run, label %finish
            run:
            %returned = call {{i32}} {module.names[row]}(ptr %context)
            %raised = extractvalue {{i32}} %returned, 0
            br label %finish
            finish:
            %outcome = phi i32 [%refusal, %entry], [%raised, %run]
            {newline.join(binding.after)}
            %wanted = load i32, ptr {wanted}
            %wants = icmp ne i32 %wanted, 0
            %status = select i1 %wants, i32 %wanted, i32 %outcome
            %flag = load i8, ptr {self._names["flagged"]}.home
            %is.flagged = icmp ne i8 %flag, 0
            %half = insertvalue {{i32, i1}} poison, i32 %status, 0
            %both = insertvalue {{i32, i1}} %half, i1 %is.flagged, 1
            ret {{i32, i1}} %both
            }}
        """)

    def _bind(self, binding: Binding, column: Column, is_written: bool) -> None:
        name = self._names[column.name]
        if column.role == "uniform":
            binding.set_word(column.slot, name)
        elif is_tape(column):
            self._bind_tape(binding, column, name)
        elif is_option(column):
            binding.before.append(
                f"{name}.row = and i64 %row, {self._names[p.mask_of(column.name)]}"
            )
            binding.bind(column, name, is_written, f"{name}.row")
        elif column.name in RESULTS:
            binding.bind(column._replace(role="output"), name, is_written)
        else:
            binding.bind(column, name, is_written)

    def _bind_tape(self, binding: Binding, column: Column, name: str) -> None:
        """The code finds a header on the stack, which leads to the env's row of the column."""
        binding.allocas.append(f"{name}.header = alloca [{tape.HEADER_WORDS} x i64]")
        binding.before += [
            self._tape_row(name),
            f"{name}.first = getelementptr i64, ptr {name}.home, i64 1",
            f"{name}.address = ptrtoint ptr {name}.first to i64",
            f"{name}.capacity = sub i64 {self._names[p.TAPE_WORDS]}, 1",
        ]
        header = {
            tape.ADDRESS: f"{name}.address",
            tape.CAPACITY: f"{name}.capacity",
            tape.LENGTH: "0",
        }
        for at, word in header.items():
            binding.before.append(f"{name}.{at} = getelementptr i64, ptr {name}.header, i64 {at}")
            binding.before.append(f"store i64 {word}, ptr {name}.{at}")
        binding.before.append(f"store ptr {name}.header, ptr {binding.slot(column.slot)}")
        binding.after.append(f"{name}.length = load i64, ptr {name}.{tape.LENGTH}")
        binding.after.append(f"store i64 {name}.length, ptr {name}.home")

    def _tape_row(self, name: str) -> str:
        return (
            f"{name}.offset = mul i64 %row, {self._names[p.TAPE_WORDS]}\n"
            f"{name}.home = getelementptr i64, ptr {name}, i64 {name}.offset"
        )

    def _report(self) -> str:
        """Only the first launch that fails is recorded, since it spoils those after it."""
        return textwrap.dedent(f"""
            define internal void @report(
                ptr %failure, ptr %alarm, i64 %launch, i64 %row, i32 %status
            ) alwaysinline nounwind {{
            entry:
            %launch.at = getelementptr i64, ptr %failure, i64 {p.FAILED_LAUNCH}
            %earliest = atomicrmw min ptr %launch.at, i64 %launch monotonic
            %is.first = icmp sge i64 %earliest, %launch
            br i1 %is.first, label %record, label %done
            record:
            %high = shl i64 %row, {p.ENV_SHIFT}
            %low = zext i32 %status to i64
            %both = or i64 %high, %low
            %env.at = getelementptr i64, ptr %failure, i64 {p.FAILED_ENV}
            %before = atomicrmw min ptr %env.at, i64 %both monotonic
            store volatile i64 1, ptr %alarm
            br label %done
            done:
            ret void
            }}
        """)

    def _stage(self, label: str, function: str, tasks: int, flagged: str, otherwise: str) -> str:
        """A block that runs a row, and goes on by whether the env is then flagged."""
        return textwrap.dedent(f"""
            {label}:
            %{label}.both = call {{i32, i1}} @{function}(
                i64 %row, i64 %arena, i64 {tasks}, {self._listed()})
            %{label}.status = extractvalue {{i32, i1}} %{label}.both, 0
            %{label}.flagged = extractvalue {{i32, i1}} %{label}.both, 1
            %{label}.is.fine = icmp eq i32 %{label}.status, 0
            br i1 %{label}.is.fine, label %{label}.fine, label %failed
            {label}.fine:
            br i1 %{label}.flagged, label %{flagged}, label %{otherwise}
        """)

    def _run_env(self) -> str:
        names, newline = self._names, "\n"
        tapes = [names[column.name] for column in self.columns if is_tape(column)]
        emptied = (f"{self._tape_row(name)}\nstore i64 0, ptr {name}.home" for name in tapes)
        return textwrap.dedent(f"""
            define internal void @run_env(i64 %row, i64 %arena, i64 %spare, {self._listed()})
            alwaysinline nounwind {{
            entry:
            {newline.join(emptied)}
            %is.reset = icmp eq i64 {names[p.COMMAND]}, {control.RESET}
            br i1 %is.reset, label %choose, label %step
            choose:
            %flag.at = getelementptr i8, ptr {names["flagged"]}, i64 %row
            %flag = load i8, ptr %flag.at
            %is.chosen = icmp ne i8 %flag, 0
            br i1 %is.chosen, label %prepare, label %tidy
            {self._stage("step", "step_env", 0, "conclude", "tidy")}
            {self._stage("conclude", "boundary_env", control.CONCLUDE, "prepare", "tidy")}
            prepare:
            call void @take_changes(i64 {names[p.CHANGES]}, i64 {names[p.NUM_CHANGES]}, i64 %row)
            br label %restart
            {self._stage("restart", "boundary_env", control.RESTART, "tidy", "tidy")}
            failed:
            %status = phi i32 [%step.status, %step], [%conclude.status, %conclude],
                [%restart.status, %restart]
            call void @report(ptr {names[p.FAILURE]}, ptr {names[p.ALARM]},
                i64 {names[p.LAUNCH]}, i64 %row, i32 %status)
            br label %tidy
            tidy:
            {self._make_room() if self._collects else ""}
            {newline.join(map(self._copy, self._plan.observations))}
            ret void
            }}
        """)

    def _make_room(self) -> str:
        words = (self._names[name] for name in (p.HEAP_RESERVE, p.ROOTS, p.NUM_ROOTS))
        given = ", ".join(f"i64 {word}" for word in ("%heap", *words, "%row", "%spare"))
        return (
            f"%heap.at = getelementptr [{arenas.ARENA_WORDS} x i64], "
            f"ptr {self._names[HEAP.name]}, i64 %row\n"
            f"%heap = ptrtoint ptr %heap.at to i64\ncall void @make_room({given})"
        )

    def _copy(self, column: Column) -> str:
        source, target = self._names[column.name], self._names[p.copy_of(column.name)]
        label, entry = target.removeprefix("%"), f"[{column.stride} x i8]"
        return textwrap.dedent(f"""
            {target}.wanted = icmp ne ptr {target}, null
            br i1 {target}.wanted, label {target}.copy, label {target}.onward
            {label}.copy:
            {target}.to = getelementptr {entry}, ptr {target}, i64 %row
            {target}.from = getelementptr {entry}, ptr {source}, i64 %row
            call void @llvm.memcpy.p0.p0.i64(
                ptr {target}.to, ptr {target}.from, i64 {column.stride}, i1 0)
            br label {target}.onward
            {label}.onward:
        """)

    def _run_thread(self) -> str:
        names = self._names
        return textwrap.dedent(f"""
            define void @run_thread(
                i64 %thread, i64 %threads, {self._listed(f"align {ALIGNMENT}")}
            ) alwaysinline nounwind {{
            entry:
            %own = mul i64 %thread, {names[p.SPARE_BYTES]}
            %chunk = add i64 {names[p.SPARE]}, %own
            %spare = add i64 %chunk, {names[p.SCRATCH_BYTES]}
            %words = alloca [{arenas.ARENA_WORDS} x i64]
            %newest.at = getelementptr i64, ptr %words, i64 {arenas.NEWEST}
            store i64 %chunk, ptr %newest.at
            %limit.at = getelementptr i64, ptr %words, i64 {arenas.LIMIT}
            store i64 %spare, ptr %limit.at
            %arena = ptrtoint ptr %words to i64
            %is.backwards = trunc i64 {names[p.LAUNCH]} to i1
            %last = sub i64 {names[p.NUM_ENVS]}, 1
            br label %test
            test:
            %turn = phi i64 [%thread, %entry], [%next, %visit]
            %is.left = icmp sle i64 %turn, %last
            br i1 %is.left, label %visit, label %done
            visit:
            %from.end = sub i64 %last, %turn
            %row = select i1 %is.backwards, i64 %from.end, i64 %turn
            call void @run_env(i64 %row, i64 %arena, i64 %spare, {self._listed()})
            %next = add i64 %turn, %threads
            br {"label %test" if self._loops else "i1 false, label %test, label %done"}
            done:
            ret void
            }}
        """)
