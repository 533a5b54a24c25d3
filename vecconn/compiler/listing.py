"""The IR as text, for people to read."""

import dataclasses
import struct
from collections.abc import Iterable

from vecconn.compiler import graphs, ir


def listing(entries: Iterable[ir.Function]) -> str:
    """These functions, and all that they call."""
    functions = graphs.postorder(list(entries), ir.Function.callees)
    return "\n\n".join(_Printer(function).text() for function in reversed(functions)) + "\n"


class _Printer:
    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._labels = {block: f"block{number}" for number, block in enumerate(function.blocks)}
        self._variables: dict[ir.Variable, int] = {}

    def text(self) -> str:
        lines = [f"function {self._function.name} -> ({', '.join(self._function.results)})"]
        for block in self._function.blocks:
            lines.append(f"{self._labels[block]}({', '.join(map(self._typed, block.parameters))}):")
            for each in block.instructions:
                target = "" if each.result is None else f"{self._typed(each.result)} = "
                lines.append(
                    f"  {target}{_operation(each.operation)}({self._atoms(each.arguments)})"
                )
            lines.append(f"  {self._exit(block.exit)}")
        return "\n".join(lines)

    def _typed(self, variable: ir.Variable) -> str:
        return f"{self._atom(variable)}: {variable.primitive}"

    def _atoms(self, atoms: Iterable[ir.Atom]) -> str:
        return ", ".join(map(self._atom, atoms))

    def _atom(self, atom: ir.Atom) -> str:
        match atom:
            case ir.Variable():
                return f"v{self._variables.setdefault(atom, len(self._variables))}"
            case ir.Literal("float" | "double", bits):
                return repr(struct.unpack("d", struct.pack("q", bits))[0])
            case ir.Literal(_, bits):
                return str(bits)
            case ir.Table():
                return f"table of {len(atom.items)} {atom.item}"
        return f"pooled {atom.index}"

    def _exit(self, exit: ir.Exit | None) -> str:
        labels = self._labels
        match exit:
            case ir.Jump(target, arguments):
                return f"jump {labels[target]}({self._atoms(arguments)})"
            case ir.Branch(condition, then, otherwise):
                return f"if {self._atom(condition)} then {labels[then]} else {labels[otherwise]}"
            case ir.Call(function, arguments, then, failed):
                call = f"call {function.name}({self._atoms(arguments)}) then {labels[then]}"
                return call if failed is None else f"{call}, on failure {labels[failed]}"
            case ir.Return(results):
                return f"return {self._atoms(results)}"
            case ir.Fail(status):
                return f"fail {self._atom(status)}"
        return "unreachable"


def _operation(operation: ir.Operation) -> str:
    if isinstance(operation, ir.Compute):
        return operation.name
    values = [getattr(operation, field.name) for field in dataclasses.fields(operation)]
    details = [_detail(value) for value in values if value is not None]
    return type(operation).__name__ + (f"[{', '.join(details)}]" if details else "")


def _detail(value: object) -> str:
    match value:
        case str():
            return value
        case ir.Slot() | ir.Function():
            return value.name
        case ir.Location():
            return value.field
        case tuple():
            return " | ".join(cls.__name__ for cls in value)
    return "object"
