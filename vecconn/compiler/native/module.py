"""Writes IR functions as a module of LLVM's text.

Every function takes a context, which holds the slots, and returns a status before its results.
"""

from collections.abc import Hashable, Sequence

from vecconn.compiler import graphs, ir
from vecconn.compiler.native import arenas
from vecconn.compiler.native.instructions import Computer, in_memory, literal_text
from vecconn.compiler.optimise.placement import bytes_of

HEAP, SCRATCH, POOL = ir.Slot("heap", "ptr"), ir.Slot("scratch", "ptr"), ir.Slot("pool", "ptr")
GROW, DEPTH = ir.Slot("grow", "i64"), ir.Slot("depth", "i64")
_RARELY, _MOSTLY, NOT_UNROLLED, IN_PAIRS = "!1", "!3", "!4", "!6"
_BOOLEAN = "!8"
_PREAMBLE = f"""
!0 = !{{}}
!1 = !{{!"branch_weights", i32 1, i32 2000}}
!2 = !{{!"memory"}}
!3 = !{{!"branch_weights", i32 2000, i32 1}}
!4 = distinct !{{!4, !5}}
!5 = !{{!"llvm.loop.unroll.disable"}}
!6 = distinct !{{!6, !5, !7}}
!7 = !{{!"llvm.loop.interleave.count", i32 2}}
!8 = !{{i8 0, i8 2}}
define internal ptr @allocate(ptr %arena, i64 %grow, i64 %words, i64 %header, i1 %zeroed)
    alwaysinline {{
  %limit.at = getelementptr i64, ptr %arena, i64 {arenas.LIMIT}
  %cursor = load i64, ptr %arena
  %limit = load i64, ptr %limit.at
  %bytes = shl i64 %words, 3
  %size = add i64 %bytes, 8
  %end = add i64 %cursor, %size
  %full = icmp ugt i64 %end, %limit
  br i1 %full, label %slow, label %fast, !prof {_RARELY}
slow:
  %function = inttoptr i64 %grow to ptr
  %address = ptrtoint ptr %arena to i64
  %grown = call i64 %function(i64 %address, i64 %size) cold
  %none = icmp eq i64 %grown, 0
  br i1 %none, label %failed, label %fast
failed:
  ret ptr null
fast:
  %start = phi i64 [%cursor, %0], [%grown, %slow]
  %next = add i64 %start, %size
  store i64 %next, ptr %arena
  %object = inttoptr i64 %start to ptr
  store i64 %header, ptr %object
  %first = getelementptr inbounds i64, ptr %object, i64 1
  %cleared = select i1 %zeroed, i64 %bytes, i64 0
  call void @llvm.memset.p0.i64(ptr %first, i8 0, i64 %cleared, i1 0)
  ret ptr %first
}}
"""


def result_type(function: ir.Function) -> str:
    return "{" + ", ".join([ir.STATUS, *function.results]) + "}"


class Module:
    """Collects definitions.

    Args:
        errors: The class of each error, by its number from 1.

    Attributes:
        externals: The names of the C functions that the code calls.
        lines: Other definitions may be added.
    """

    def __init__(self, errors: Sequence[type[BaseException]] = ()) -> None:
        self.errors = errors
        self.lines = [_PREAMBLE]
        self.externals: dict[str, str] = {}
        self.computer = Computer(for_simd=False)
        self.has_simd = False
        self.names: dict[ir.Function, str] = {}
        self.slots: dict[ir.Slot, int] = {}
        self._used: dict[ir.Function, set[ir.Slot]] = {}
        self._tables: dict[ir.Table, str] = {}
        self._aliases: dict[Hashable, str] = {}
        self._wrappers: dict[str, ir.Function] = {}

    def add(self, entry: ir.Function, for_simd: bool = False) -> str:
        """Write a function and all that it calls. Returns its name."""
        self.computer.for_simd = for_simd
        self.has_simd |= for_simd
        reached = graphs.postorder([entry], ir.Function.callees)
        missing = [function for function in reached if function not in self.names]
        for function in missing:
            self.names[function] = (
                f'@"{len(self.names)} {function.name.encode("ascii", "replace").decode()}"'
            )
        for function in missing:
            writer = _FunctionWriter(self, function)
            self.lines.append(writer.write("alwaysinline" if function is entry else ""))
            self._used[function] = writer.slots
        return self.names[entry]

    def slots_used(self, entry: ir.Function) -> list[ir.Slot]:
        reached = graphs.postorder([entry], ir.Function.callees)
        return sorted({slot for function in reached for slot in self._used[function]})

    def export(self, name: str, function: ir.Function) -> str:
        """A way for C to call a function that cannot fail and uses no slots."""
        self._wrappers[name] = function
        return f"@{name}"

    def _wrapper(self, name: str, function: ir.Function) -> str:
        kinds = [parameter.primitive for parameter in function.blocks[0].parameters]
        parameters = [f"{kind} %p{position}" for position, kind in enumerate(kinds)]
        arguments = ", ".join(["ptr null", *parameters])
        (result,) = function.results
        return (
            f"define {result} @{name}({', '.join(parameters)}) nounwind {{\n"
            f"%all = call {result_type(function)} {self.names[function]}({arguments})\n"
            f"%result = extractvalue {result_type(function)} %all, 1\nret {result} %result\n}}"
        )

    def offset_of(self, slot: ir.Slot) -> int:
        return 8 * self.slots.setdefault(slot, len(self.slots))

    def table(self, table: ir.Table) -> str:
        if table not in self._tables:
            item = in_memory(table.item)
            texts = [
                self.table(each) if isinstance(each, ir.Table) else literal_text(each)
                for each in table.items
            ]
            self._tables[table] = name = f"@table.{len(self._tables)}"
            items = ", ".join(f"{item} {text}" for text in texts)
            self.lines.append(f"{name} = private constant [{len(texts)} x {item}] [{items}]")
        return self._tables[table]

    def alias_class(self, key: Hashable) -> str:
        """The tag which tells LLVM that accesses under different keys never overlap."""
        if key not in self._aliases:
            number = 9 + 2 * len(self._aliases)
            self.lines.append(f'!{number} = !{{!"class {number}", !2, i64 0}}')
            self.lines.append(f"!{number + 1} = !{{!{number}, !{number}, i64 0}}")
            self._aliases[key] = f", !tbaa !{number + 1}"
        return self._aliases[key]

    def text(self) -> str:
        parts = [*self.lines, *self.externals.values(), *self.computer.declarations.values()]
        parts += [self._wrapper(name, function) for name, function in self._wrappers.items()]
        return "\n".join(parts)


class _FunctionWriter:
    def __init__(self, module: Module, function: ir.Function) -> None:
        self.module, self.function = module, function
        self.lines: list[str] = []
        self.prologue: list[str] = []
        self.slots: set[ir.Slot] = set()
        self.names: dict[ir.Atom, str] = {}
        self.labels = {block: f"b{number}" for number, block in enumerate(function.blocks)}
        self.count = 0
        self.doomed = function.doomed()

    def fresh(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def value(self, text: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def text(self, atom: ir.Atom) -> str:
        if isinstance(atom, ir.Literal):
            return literal_text(atom)
        if isinstance(atom, ir.Table):
            return self.module.table(atom)
        if atom not in self.names:
            self.names[atom] = name = self.fresh()
            if isinstance(atom, ir.Pooled):
                self.slots.add(POOL)
                self.prologue += [
                    f"{name}.slot = getelementptr i8, ptr %context, "
                    f"i64 {self.module.offset_of(POOL)}",
                    f"{name}.pool = load ptr, ptr {name}.slot",
                    f"{name}.at = getelementptr inbounds ptr, ptr {name}.pool, i64 {atom.index}",
                    f"{name} = load ptr, ptr {name}.at, !invariant.load !0",
                ]
        return self.names[atom]

    def typed(self, atoms: Sequence[ir.Atom]) -> list[str]:
        return [f"{atom.primitive} {self.text(atom)}" for atom in atoms]

    def write(self, attributes: str) -> str:
        function = self.function
        incoming: dict[ir.Block, list[tuple[str, ir.Jump]]] = {}
        for block in function.blocks:
            if isinstance(block.exit, ir.Jump):
                incoming.setdefault(block.exit.target, []).append((self.labels[block], block.exit))
        for block in function.blocks:
            self.lines.append(f"{self.labels[block]}:")
            for position, parameter in enumerate(block.parameters if block in incoming else ()):
                options = (
                    f"[{self.text(j.arguments[position])}, %{at}]" for at, j in incoming[block]
                )
                self.lines.append(
                    f"{self.text(parameter)} = phi {parameter.primitive} {', '.join(options)}"
                )
            for instruction in block.instructions:
                self.instruction(instruction)
            self.exit(block.exit)
        body, self.lines = self.lines, []
        self.enter()
        parameters = ", ".join(["ptr noalias %context", *self.typed(function.blocks[0].parameters)])
        attributes = "noinline" if function.outlined else attributes
        name = self.module.names[function]
        heading = (
            f"define internal {result_type(function)} {name}({parameters}) nounwind {attributes} {{"
        )
        return "\n".join([heading, *self.prologue, *self.lines, *body, "}"])

    def enter(self) -> None:
        too_deep = self.function.too_deep
        if too_deep is None:
            self.lines.append("br label %b0")
            return
        deeper = self.change_depth(1)
        beyond = self.value(f"icmp sgt i64 {deeper}, {arenas.DEEPEST_RECURSION}")
        self.lines += [f"br i1 {beyond}, label %deep, label %b0", "deep:"]
        self.leave([too_deep])

    def change_depth(self, change: int) -> str:
        depth = self.value(f"add i64 {self.read_slot(DEPTH)}, {change}")
        self.lines.append(f"store i64 {depth}, ptr {self.slot(DEPTH)}")
        return depth

    def leave(self, atoms: Sequence[ir.Atom]) -> None:
        if self.function.too_deep is not None:
            self.change_depth(-1)
        kind, packed = result_type(self.function), "poison"
        for position, atom in enumerate(self.typed(atoms)):
            packed = self.value(f"insertvalue {kind} {packed}, {atom}, {position}")
        self.lines.append(f"ret {kind} {packed}")

    def exit(self, exit: ir.Exit | None) -> None:
        match exit:
            case ir.Jump(target):
                self.lines.append(f"br label %{self.labels[target]}")
            case ir.Branch(condition, then, otherwise):
                targets = f"label %{self.labels[then]}, label %{self.labels[otherwise]}"
                if (then in self.doomed) != (otherwise in self.doomed):
                    targets += f", !prof {_RARELY if then in self.doomed else _MOSTLY}"
                self.lines.append(f"br i1 {self.text(condition)}, {targets}")
            case ir.Call():
                self.call(exit)
            case ir.Return(results):
                self.leave([ir.Literal(ir.STATUS, 0), *results])
            case ir.Fail(status):
                self.leave([status])
            case None:
                self.lines.append("unreachable")

    def call(self, call: ir.Call) -> None:
        kind, name = result_type(call.function), self.module.names[call.function]
        returned = self.value(
            f"call {kind} {name}({', '.join(['ptr %context', *self.typed(call.arguments)])})"
        )
        for position, parameter in enumerate(call.then.parameters, 1):
            self.lines.append(
                f"{self.text(parameter)} = extractvalue {kind} {returned}, {position}"
            )
        if call.failed is None:
            self.lines.append(f"br label %{self.labels[call.then]}")
            return
        status = self.text(call.failed.parameters[0])
        self.lines.append(f"{status} = extractvalue {kind} {returned}, 0")
        failed = self.value(f"icmp ne i32 {status}, 0")
        targets = f"label %{self.labels[call.failed]}, label %{self.labels[call.then]}"
        self.lines.append(f"br i1 {failed}, {targets}, !prof {_RARELY}")

    # Instructions.

    def instruction(self, instruction: ir.Instruction) -> None:
        atoms, result = instruction.arguments, instruction.result
        texts = [self.text(atom) for atom in atoms]
        target, kind = (self.text(result), result.primitive) if result else ("", "i1")
        match instruction.operation:
            case ir.Compute(name):
                self.lines.append(self.module.computer.compute(name, target, kind, atoms, texts))
            case ir.Load(location):
                self.load(target, kind, *self.address(location, kind, *texts))
            case ir.Store(location):
                where = self.address(location, atoms[2].primitive, *texts[:2])
                self.store(texts[2], atoms[2].primitive, *where)
            case ir.ReadSlot(slot):
                self.load(target, slot.primitive, self.slot(slot), "")
            case ir.WriteSlot(slot):
                self.store(texts[0], slot.primitive, self.slot(slot), "")
            case ir.Allocate() as allocation:
                self.allocate(target, allocation, atoms[0])
            case ir.Copy(item):
                ends = [f"ptr {self.item_address(item, *texts[at : at + 2])}" for at in (0, 2)]
                size = self.value(f"mul nsw i64 {texts[4]}, {bytes_of(item)}")
                self.lines.append(
                    f"call void @llvm.memmove.p0.p0.i64({', '.join(ends)}, i64 {size}, i1 0)"
                )
            case ir.Clear(item):
                size = self.value(f"mul nsw i64 {texts[2]}, {bytes_of(item)}")
                self.clear(self.item_address(item, *texts[:2]), size)
            case ir.External(name):
                self.external(name, result, atoms)
            case ir.Atomic(name):
                self.atomic(name, target, *texts)
            case ir.AddressOf(function):
                wrapper = self.module.export(
                    f"callback.{list(self.module.names).index(function)}", function
                )
                self.lines.append(f"{target} = ptrtoint ptr {wrapper} to i64")
            case ir.IsInstance(classes):
                matches = [ir.literal("i1", issubclass(cls, classes)) for cls in self.module.errors]
                table = self.module.table(ir.Table("i1", (ir.FALSE, *matches)))
                error = self.value(f"and i32 {texts[0]}, {(1 << ir.ERROR_BITS) - 1}")
                self.load(
                    target, "i1", self.value(f"getelementptr i8, ptr {table}, i32 {error}"), ""
                )

    def slot(self, slot: ir.Slot) -> str:
        self.slots.add(slot)
        return self.value(
            f"getelementptr inbounds i8, ptr %context, i64 {self.module.offset_of(slot)}"
        )

    def read_slot(self, slot: ir.Slot) -> str:
        return self.value(f"load {slot.primitive}, ptr {self.slot(slot)}")

    def item_address(self, item: ir.Layout | ir.Primitive, base: str, index: str) -> str:
        if index == "0":
            return base
        kind = in_memory(item) if isinstance(item, str) else f"[{item.shape().words} x i64]"
        return self.value(f"getelementptr inbounds {kind}, ptr {base}, i64 {index}")

    def address(
        self, location: ir.Location | None, primitive: ir.Primitive, base: str, index: str
    ) -> tuple[str, str]:
        """Where a value is, and its alias class."""
        if location is None:
            return self.item_address(primitive, base, index), self.module.alias_class(
                in_memory(primitive)
            )
        layout, field, leaf = location
        item = self.item_address(layout, base, index)
        word = layout.shape().offsets[field][leaf]
        address = self.value(f"getelementptr inbounds i64, ptr {item}, i64 {word}")
        return address, self.module.alias_class((layout.find(), word))

    def load(self, target: str, primitive: ir.Primitive, address: str, tag: str) -> None:
        if primitive == "i1":
            byte = self.value(f"load i8, ptr {address}{tag}, !range {_BOOLEAN}")
            self.lines.append(f"{target} = icmp ne i8 {byte}, 0")
        else:
            self.lines.append(f"{target} = load {primitive}, ptr {address}{tag}")

    def store(self, value: str, primitive: ir.Primitive, address: str, tag: str) -> None:
        if primitive == "i1":
            value = self.value(f"zext i1 {value} to i8")
        self.lines.append(f"store {in_memory(primitive)} {value}, ptr {address}{tag}")

    def clear(self, address: str, size: str) -> None:
        self.lines.append(f"call void @llvm.memset.p0.i64(ptr {address}, i8 0, i64 {size}, i1 0)")

    def allocate(self, target: str, allocation: ir.Allocate, count: ir.Atom) -> None:
        item, size = allocation.item, bytes_of(allocation.item)
        if allocation.region == "stack":
            assert isinstance(count, ir.Literal)
            total = max(size * count.bits, 1)
            self.prologue.append(f"{target} = alloca [{total} x i8], align 8")
            if self.module.computer.for_simd:
                # Else LLVM carries what it holds from env to env, where a path leaves it unset.
                self.prologue.append(
                    f"call void @llvm.memset.p0.i64(ptr {target}, i8 0, i64 {total}, i1 0)"
                )
            if not isinstance(item, str):
                self.clear(target, str(total))
            return
        # An absurd count must fail like any that is too large, and not wrap.
        bounded = self.value(f"call i64 @llvm.umin.i64(i64 {self.text(count)}, i64 {2**32})")
        rounded = self.value(f"add i64 {self.value(f'mul i64 {bounded}, {size}')}, 7")
        words = self.value(
            f"call i64 @llvm.umax.i64(i64 {self.value(f'lshr i64 {rounded}, 3')}, i64 1)"
        )
        pattern = arenas.header(0)
        if not isinstance(item, str) and size:
            pattern = arenas.header(0, item.shape().words, item.shape().pointers)
        header = self.value(f"or i64 {self.value(f'shl i64 {words}, 32')}, {pattern}")
        arena = self.read_slot(HEAP if allocation.region == "heap" else SCRATCH)
        arguments = f"ptr {arena}, i64 {self.read_slot(GROW)}, i64 {words}, i64 {header}"
        is_record = int(not isinstance(item, str))
        self.lines.append(f"{target} = call ptr @allocate({arguments}, i1 {is_record})")

    def external(
        self, name: str | None, result: ir.Variable | None, atoms: Sequence[ir.Atom]
    ) -> None:
        kind = result.primitive if result else "void"
        if name is None:
            callee, atoms = self.value(f"inttoptr i64 {self.text(atoms[0])} to ptr"), atoms[1:]
        else:
            callee = f"@{name}"
            kinds = ", ".join(atom.primitive for atom in atoms)
            self.module.externals[name] = f"declare {kind} {callee}({kinds}) nounwind"
        call = f"call {kind} {callee}({', '.join(self.typed(atoms))})"
        self.lines.append(f"{self.text(result)} = {call}" if result else call)

    def atomic(self, name: str, target: str, address: str, word: str = "") -> None:
        pointer = self.value(f"inttoptr i64 {address} to ptr")
        if name == "load":
            self.lines.append(f"{target} = load atomic i64, ptr {pointer} acquire, align 8")
        elif name == "store":
            self.lines.append(f"store atomic i64 {word}, ptr {pointer} release, align 8")
            self.lines.append(f"{target} = add i64 0, 0")
        else:
            self.lines.append(f"{target} = atomicrmw add ptr {pointer}, i64 {word} acq_rel")
