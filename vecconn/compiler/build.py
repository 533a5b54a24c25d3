"""The compiler from end to end: types, places objects, and emits a kernel or the runtime."""

import contextlib
import gc
import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from vecconn.compiler import ir
from vecconn.compiler.components import Components
from vecconn.compiler.errors import Refusal
from vecconn.compiler.frontend import types
from vecconn.compiler.frontend.export import Exporter
from vecconn.compiler.frontend.interpreter import interpret
from vecconn.compiler.frontend.program import Program
from vecconn.compiler.frontend.subject import Declarations, Subject, slot_of
from vecconn.compiler.kernel import Attribute, Kernel, PythonCall
from vecconn.compiler.launcher import entry_points, simd
from vecconn.compiler.launcher.plan import Column, Plan, Variation
from vecconn.compiler.launcher.tiles import STAGED_ITEMS, TileLoop
from vecconn.compiler.library import everything, registry
from vecconn.compiler.listing import listing
from vecconn.compiler.mujoco import parts
from vecconn.compiler.native import arenas, machine
from vecconn.compiler.native.module import GROW, HEAP, POOL, Module
from vecconn.compiler.optimise import guards, inlining, placement
from vecconn.compiler.optimise.placement import ArrayField, Extent, Outside
from vecconn.compiler.schema import forms
from vecconn.compiler.solving import raise_refusals, solve
from vecconn.compiler.world import World

# Code of up to this many instructions is inlined whole; more if that may let it vectorise.
_SMALL, _LARGEST_FLAT = 8000, 40_000
Shape = tuple[int, ...]
_WORD = np.dtype(np.int64)
_UNIFORMS = ("mode", "time_limit", "log_level", "python", GROW.name, POOL.name)


def build_runtime() -> machine.MachineCode:
    nothing = Components({"": SimpleNamespace()})
    program = Program(Subject(nothing, World(nothing), Declarations()), interpret)
    for name, function in entry_points.FUNCTIONS.items():
        program.add_entry(name, function, *[types.INT] * function.__code__.co_argcount)
    program.solve()
    raise_refusals(program.refusals())
    inliner, module = inlining.Inliner(each.function for each in program.entries.values()), Module()
    for name, entry in program.entries.items():
        whole = inliner.copy(entry.function, whole=True)
        module.add(whole)
        module.export(name, whole)
    return _compile(module, "runtime")[0]


def _compile(module: Module, name: str, level: int = 3) -> tuple[machine.MachineCode, str]:
    text = module.text()
    _dump(f"{name}.ll", lambda: text)
    code, optimised = machine.compile_text(text, module.externals, level, module.has_simd)
    _dump(f"{name}.optimised.ll", lambda: optimised)
    return code, optimised


def _dump(filename: str, text: Callable[[], str]) -> None:
    if folder := os.environ.get("VECCONN_DUMP_DIR"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, filename).write_text(text(), "utf-8")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Nearly all that a build makes lives until its end, so looking for cycles only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def build_kernel(plan: Plan, variation: Variation, level: int = 3) -> tuple[Kernel, World]:
    """Also returns all that was read. `level` is how hard LLVM optimises."""
    everything.import_optional()
    with _collector_paused():
        program, python_reset = solve(plan, variation)
        return _Assembly(plan, variation, program).kernel(level, python_reset), program.world


class _Assembly:
    """From a typed program to a kernel."""

    def __init__(self, plan: Plan, variation: Variation, program: Program) -> None:
        self.plan, self.program, self.subject = plan, program, program.subject
        self.exporter = Exporter(program.tags)
        given = self.subject.declarations.given
        self.fields = {n: f.type for n, f in self.subject.fields.items() if n not in given}
        self.outside = self._outside()
        arrays = {name: _array_field(name, of, self.exporter) for name, of in self.fields.items()}
        self.arrays = {n: a for n, a in arrays.items() if a and n not in variation.aliased}

    def _outside(self) -> Outside:
        def sites(found: Iterable[types.Type]) -> set[object]:
            return {each.site.find() for each in found if isinstance(each, types.Reference)}

        roots = [
            slot_of(name, leaf, "ptr")
            for name, of in self.fields.items()
            for leaf, primitive in enumerate(of.leaves)
            if primitive == "ptr"
        ]
        state = sites(self.program.inference.reachable(self.fields.values()))
        lent = [ir.Slot(c.slot, "ptr") for c in self.plan.columns.values() if c.name != "streams"]
        return Outside(state, sites(self.program.exposed_types()), set(roots), set(lent))

    def kernel(self, level: int, python_reset: str) -> Kernel:
        program = self.program
        names = "step_tile", "boundary_tile", "has_invalid_action"
        step, boundary, check = (program.entries[name].function for name in names)
        inliner = inlining.Inliner([step, boundary, check])
        on_heap = set(self.outside.roots) - {field.slot for field in self.arrays.values()}
        is_flat = on_heap.isdisjoint(placement.all_slots(step))
        step = inliner.copy(
            step, inlining.full_size(step) <= (_LARGEST_FLAT if is_flat else _SMALL)
        )
        boundary = inliner.copy(boundary, inlining.full_size(boundary) <= _SMALL)
        check = inliner.copy(check, whole=True)
        self._place([step, boundary])
        written = placement.all_slots(step, ir.WriteSlot) | placement.all_slots(
            boundary, ir.WriteSlot
        )
        attributes = {name: self._attribute(name, of, written) for name, of in self.fields.items()}
        columns = self._columns(attributes)
        module = Module([failure.cls for failure in program.failures])
        loops = {"step_tile": step, "boundary_tile": boundary}
        usual = guards.tentative_copy(step) if is_flat else step
        if is_flat and simd.is_candidate(usual, columns):
            loops["simd_tile"] = usual
        _dump(f"{self.plan.title}.ir", lambda: listing(loops.values()))
        for name, row in loops.items():
            module.add(row, for_simd=name == "simd_tile")
        module.add(check)
        module.export("has_invalid_action", check)
        for name, row in loops.items():
            loop = TileLoop(module, name, row, columns, dense=row is not boundary)
            loop.write(placement.all_slots(row, ir.WriteSlot))
        code, optimised = _compile(module, self.plan.title, level)
        called = sorted({number for each in program.reached() for number in each.python_calls})
        in_python = {place for each in program.reached() for place in each.python_places}
        return Kernel(
            code=code,
            columns=columns,
            attributes=attributes,
            constants=frozenset(self.subject.constant_names()),
            pool=self._pool(),  # type: ignore[arg-type]
            python_calls={number: self._python_call(number) for number in called},
            python_places=tuple(sorted(in_python, key=lambda place: place[:2])),
            failures=tuple(program.failures),
            places=tuple(program.places),
            slots=frozenset(slot.name for slot in module.slots),
            tokens=tuple(each.value for each in program.tokens),
            set_by_reset=frozenset(self.subject.set_by_reset & attributes.keys()),
            python_reset=python_reset,
            questions=self._questions(),
            changes_model=parts.MODEL in self.subject.borrowed_writes,
            obstacle=simd.obstacle(usual, optimised),
        )

    def _questions(self) -> tuple[tuple[Hashable, ...], ...]:
        if not parts.parts_among(self.plan.components.objects):
            return ()
        from vecconn.compiler.mujoco import facts

        return tuple(each.key for each in self.program.world.reads if each.reader is facts.read)  # type: ignore[misc]

    def _place(self, entries: list[ir.Function]) -> None:
        self.arrays, keeps_lent = placement.unshared(entries, self.outside, self.arrays)
        if keeps_lent:
            cause = f"{self.plan.title} keeps an array of `out` in an attribute, past the step."
            raise_refusals([Refusal(cause, "Keep a copy of it: `out.observation.copy()`.")])
        fields = list(self.arrays.values())
        for entry in entries:
            placement.bind_columns(entry, fields)
        roots = set(self.outside.roots) - {field.slot for field in fields}
        placement.place(entries, self.outside._replace(roots=roots), fields)

    def _attribute(self, name: str, of: types.Type, written: set[ir.Slot]) -> Attribute:
        node, label = self.exporter.node(of), self.plan.components.label(name)
        for each in self.program.inference.reachable([of]):
            if isinstance(each, types.Memory) and any(o.is_borrowed for o in each.origins):
                raise_refusals([parts.kept_view(label)])
        if self.exporter.opaque:
            cause = f"`{label}` holds an inner function, an iterator, or a part of `out` or MuJoCo."
            way_round = "Keep plain data there, such as a list and a position, or use a method."
            raise_refusals([Refusal(cause, way_round)])
        field = self.arrays.get(name)
        if field is not None and not field.extents:
            assert isinstance(of, types.Struct)
            assert isinstance(of.items[0], types.Memory)
            shape, dtype = types.known_value(of.items[2]), np.dtype(of.items[0].element)
            column = Column(f"self.{name}", shape, dtype, "state", field.home.name)  # type: ignore[arg-type]
            return Attribute(node, (column,), True)
        slots = [slot_of(name, *leaf) for leaf in enumerate(of.leaves)]
        if isinstance(of, types.Number):
            role = "state" if slots[0] in written else "input"
            column = Column(f"self.{name}", (), np.dtype(of.cls), role, slots[0].name, True)  # type: ignore[arg-type]
            return Attribute(node, (column,), True)
        dtypes = (np.dtype(f"u{ir.BYTES[slot.primitive]}") for slot in slots)
        columns = (
            Column(f"{slot.name} {slot.primitive}", (), dtype, "state", slot.name, True)
            for slot, dtype in zip(slots, dtypes, strict=True)
        )
        if field is None:
            return Attribute(node, tuple(columns), False)
        home = Column(f"self.{name} memory", (field.size,), _WORD, "state", field.home.name)
        inline = (home if each.slot == field.slot.name else each for each in columns)
        return Attribute(node, tuple(inline), False)

    def _columns(self, attributes: dict[str, Attribute]) -> tuple[Column, ...]:
        uniforms = list(_UNIFORMS)
        for name in self.plan.shared:
            leaves = self.subject.declarations.given[name].leaves
            uniforms += [slot_of(name, *leaf).name for leaf in enumerate(leaves)]
        return (
            *self.plan.columns.values(),
            *(column for attribute in attributes.values() for column in attribute.columns),
            Column(HEAP.name, (arenas.ARENA_WORDS,), _WORD, "memory", HEAP.name),
            *(Column(name, (), _WORD, "uniform", name) for name in uniforms),
        )

    def _pool(self) -> tuple[tuple[object, object], ...]:
        """What the code refers to by number, and then the constants that state starts with."""
        entries = list(self.program.pool)
        for site in self.outside.state:
            for value, origin in site.samples:  # type: ignore[attr-defined]
                if origin is not None and not isinstance(value, forms.Items):
                    entries.append((value, types.Reference(site)))  # type: ignore[arg-type]
        return tuple((value, self.exporter.node(of)) for value, of in entries)

    def _python_call(self, number: int) -> PythonCall:
        call = self.program.python_calls[number]
        return PythonCall(call.function, *map(self.exporter.record, (call.arguments, call.result)))


def _layout_of(of: types.Type) -> tuple[ir.Primitive, int, Shape, Shape] | None:
    """The item, offset, shape and steps of an array of numbers, if they are all known."""
    if not isinstance(of, types.Struct) or of.head is not registry.MODELS[np.ndarray]:
        return None
    memory, *layout = of.items
    if not isinstance(memory, types.Memory) or not all(map(types.is_known, layout)):
        return None
    return types.PRIMITIVES[memory.element], *map(types.known_value, layout)  # type: ignore[return-value]


def _array_field(name: str, of: types.Type, exporter: Exporter) -> ArrayField | None:
    if of.leaves.count("ptr") != 1:
        return None
    slot, home = (
        slot_of(name, of.leaves.index("ptr"), "ptr"),
        ir.Slot(f"home of self.{name}", "ptr"),
    )
    is_union, extents = isinstance(of, types.Union), []
    for member in types.members_of(of):
        if "ptr" not in member.leaves:
            continue
        if (layout := _layout_of(member)) is None:
            return None
        item, offset, shape, steps = layout
        if not is_union and offset == 0 and steps == forms.contiguous_strides(shape):
            return ArrayField(slot, home, item, math.prod(shape))
        if 0 in shape or min(steps, default=0) < 0:
            return None
        stop = offset + 1 + sum(step * (n - 1) for n, step in zip(shape, steps, strict=True))
        tag = ir.Literal(types.TAG, exporter.tag(member)) if is_union else None
        extents.append(Extent(tag, item, offset, stop))
    words = max(-(-each.stop * ir.BYTES[each.item] // 8) for each in extents)
    tags = slot_of(name, 0, types.TAG) if is_union else None
    return (
        ArrayField(slot, home, "i64", words, tuple(extents), tags)
        if words <= STAGED_ITEMS
        else None
    )
