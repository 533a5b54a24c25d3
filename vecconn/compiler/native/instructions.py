"""LLVM's text for atoms and for `ir.Compute`."""

from collections.abc import Callable, Sequence

from vecconn.compiler import ir

_CASTS = {
    *("sext", "zext", "trunc", "sitofp", "uitofp", "fpext", "fptrunc"),
    *("bitcast", "inttoptr", "ptrtoint"),
}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "fabs", "floor", "ceil", "rint", "fma", "fmuladd")},
    **{name: name for name in ("copysign", "pow", "fshr", "ctpop", "ctlz", "cttz")},
    "trunc to whole": "trunc",
}
_SUFFIXES = {"float": "f32", "double": "f64"}
_RARE = {"sin": "call {0} @llvm.sin.{1}({0} %x)", "cos": "call {0} @llvm.cos.{1}({0} %x)"}
_RARE["fmod"] = "frem {0} %x, %y"
_LANES = (2, 4, 8, 16)
_PURE = "nounwind willreturn memory(none)"


def literal_text(literal: ir.Literal) -> str:
    if literal.primitive == "ptr":
        return f"inttoptr (i64 {literal.bits} to ptr)" if literal.bits else "null"
    if literal.primitive in ("float", "double"):
        return f"0x{literal.bits % 2**64:016X}"
    return str(literal.bits)


def in_memory(primitive: ir.Primitive) -> ir.Primitive:
    return "i8" if primitive == "i1" else primitive


def _rare_function(name: str, lanes: int) -> str:
    """`(x, y, usual, is_rare)` on one double or a vector. The usual call pays one branch."""
    real, flag, suffix = "double", "i1", "f64"
    test = "or i1 %rare, false"
    if lanes > 1:
        real, flag, suffix = f"<{lanes} x double>", f"<{lanes} x i1>", f"v{lanes}f64"
        test = f"call i1 @llvm.vector.reduce.or.v{lanes}i1({flag} %rare)"
    return f"""
        define internal {real} @exact.{name}.{lanes}({real} %x, {real} %y) noinline cold {_PURE} {{
          %exact = {_RARE[name].format(real, suffix)}
          ret {real} %exact
        }}
        define {real} @rare.{name}.{lanes}({real} %x, {real} %y, {real} %usual, {flag} %rare)
        alwaysinline {_PURE} {{
          %any = {test}
          br i1 %any, label %slow, label %fast
        slow:
          %exact = call {real} @exact.{name}.{lanes}({real} %x, {real} %y)
          %mixed = select {flag} %rare, {real} %exact, {real} %usual
          ret {real} %mixed
        fast:
          ret {real} %usual
        }}"""


def _vectorisable(name: str) -> str:
    """The same as one call, which the vectoriser swaps for one of those on vectors."""
    typed = "double %x, double %y, double %usual, i1 %rare"
    return f"""
        define double @rare.{name}({typed}) noinline speculatable {_PURE} {{
          %result = call double @rare.{name}.1({typed})
          ret double %result
        }}"""


class Computer:
    """Writes one computation at a time.

    Args:
        for_simd: Prefer forms that vectorise to those that are quickest on one number.

    Attributes:
        declarations: What the module needs for the computations so far, by name.
    """

    def __init__(self, for_simd: bool) -> None:
        self.for_simd = for_simd
        self.declarations: dict[str, str] = {}

    def compute(
        self,
        name: str,
        target: str,
        result: ir.Primitive,
        atoms: Sequence[ir.Atom],
        texts: list[str],
    ) -> str:
        """The lines that give `target` its value. Helper values take its name and a suffix."""
        kind, (a, *rest) = atoms[0].primitive, texts
        typed = ", ".join(
            f"{atom.primitive} {text}" for atom, text in zip(atoms, texts, strict=True)
        )
        family, _, detail = name.partition(" ")
        if name in ("fptosi", "fptoui"):  # Past a guard, the float may be out of range.
            raw = f"{target}.raw"
            return f"{raw} = {name} {typed} to {result}\n{target} = freeze {result} {raw}"
        if name in _CASTS:
            return f"{target} = {name} {typed} to {result}"
        if name in _INTRINSICS:
            flags = ", i1 false" if name in ("ctlz", "cttz") else ""
            function = f"llvm.{_INTRINSICS[name]}.{_SUFFIXES.get(kind, kind)}"
            return f"{target} = call {result} @{function}({typed}{flags})"
        if detail == "overflows":
            return self._overflows(family, target, atoms, texts)
        if family == "libm":
            self.declarations[detail] = f"declare double @{detail}(double) {_PURE}"
            return f"{target} = call double @{detail}({typed})"
        if family == "rare":
            return self._rare(detail, target, typed)
        if name in _COMPOUND:
            return _COMPOUND[name](target, *texts)
        if name == "select":
            return f"{target} = select {typed}"
        return f"{target} = {name} {kind} {', '.join([a, *rest])}"

    def _rare(self, name: str, target: str, typed: str) -> str:
        for lanes in (1, *_LANES) if self.for_simd else (1,):
            self.declarations[f"rare.{name}.{lanes}"] = _rare_function(name, lanes)
        if not self.for_simd:
            return f"{target} = call double @rare.{name}.1({typed})"
        self.declarations[f"rare.{name}"] = _vectorisable(name)
        variants = ",".join(f"_ZGV_LLVM_N{n}vvvv_rare.{name}(rare.{name}.{n})" for n in _LANES)
        attribute = f'"vector-function-abi-variant"="{variants}"'
        return f"{target} = call double @rare.{name}({typed}) {attribute}"

    def _overflows(self, name: str, t: str, atoms: Sequence[ir.Atom], texts: list[str]) -> str:
        a, b = texts
        if not self.for_simd:
            return (
                f"{t}.pair = call {{i64, i1}} @llvm.s{name}.with.overflow.i64(i64 {a}, i64 {b})\n"
                f"{t} = extractvalue {{i64, i1}} {t}.pair, 1"
            )
        if name != "mul":
            # The sign of the result tells, as it does in the processor.
            other = f"{t}.r, {b}" if name == "add" else f"{a}, {b}"
            return (
                f"{t}.r = {name} i64 {a}, {b}\n{t}.x = xor i64 {t}.r, {a}\n"
                f"{t}.y = xor i64 {other}\n{t}.z = and i64 {t}.x, {t}.y\n"
                f"{t} = icmp slt i64 {t}.z, 0"
            )
        for factor, other in ((atoms[0], b), (atoms[1], a)):
            if isinstance(factor, ir.Literal) and factor.bits > 0:
                low, high = -(2**63 // factor.bits), (2**63 - 1) // factor.bits
                return (
                    f"{t}.x = icmp slt i64 {other}, {low}\n{t}.y = icmp sgt i64 {other}, {high}\n"
                    f"{t} = or i1 {t}.x, {t}.y"
                )
        # A product that has wrapped is at least 2**64 from the product of the floats.
        return (
            f"{t}.r = mul i64 {a}, {b}\n{t}.w = sitofp i64 {t}.r to double\n"
            f"{t}.a = sitofp i64 {a} to double\n{t}.b = sitofp i64 {b} to double\n"
            f"{t}.p = fmul double {t}.a, {t}.b\n{t}.d = fsub double {t}.p, {t}.w\n"
            f"{t}.s = call double @llvm.fabs.f64(double {t}.d)\n"
            f"{t} = fcmp ogt double {t}.s, {literal_text(ir.literal('double', 2.0**62))}"
        )


def _high_product(t: str, a: str, b: str) -> str:
    return (
        f"{t}.a = zext i64 {a} to i128\n{t}.b = zext i64 {b} to i128\n"
        f"{t}.p = mul i128 {t}.a, {t}.b\n{t}.h = lshr i128 {t}.p, 64\n{t} = trunc i128 {t}.h to i64"
    )


def _place(t: str, status: str, bits: str) -> str:
    """Adds a place to a status that has none."""
    return (
        f"{t}.has = icmp uge i32 {status}, {1 << ir.ERROR_BITS}\n"
        f"{t}.with = or i32 {status}, {bits}\n"
        f"{t} = select i1 {t}.has, i32 {status}, i32 {t}.with"
    )


def _flag_bits(t: str, address: str) -> str:
    """A bit for each of 64 bytes that is not zero."""
    return (
        f"{t}.p = inttoptr i64 {address} to ptr\n{t}.v = load <64 x i8>, ptr {t}.p, align 1\n"
        f"{t}.b = icmp ne <64 x i8> {t}.v, zeroinitializer\n{t} = bitcast <64 x i1> {t}.b to i64"
    )


_COMPOUND: dict[str, Callable[..., str]] = {
    "high product": _high_product,
    "place": _place,
    "likely": lambda t, flag: f"{t} = call i1 @llvm.expect.i1(i1 {flag}, i1 true)",
    "flag bits": _flag_bits,
    "same": lambda t, pointer: f"{t} = getelementptr i8, ptr {pointer}, i64 0",
}
