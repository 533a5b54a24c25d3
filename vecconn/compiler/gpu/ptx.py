"""From a kernel's text to PTX, which NVIDIA's driver compiles for the card at hand."""

import functools
import hashlib
import re
import textwrap
from pathlib import Path

import llvmlite.binding as llvm

from vecconn.compiler import cache
from vecconn.compiler.kernel import GpuCode
from vecconn.compiler.native import machine

ENTRY, BLOCK = "run", 128
_TRIPLE, _OLDEST_CARD = "nvptx64-nvidia-cuda", "sm_75"
# What the C library computes on a processor. A GPU has them in NVIDIA's libdevice.
_ELEMENTARY = (
    "pow|sin|cos|tan|exp|log|asin|acos|sinh|cosh|asinh|acosh|atanh|log2|log10|log1p|expm1|exp2"
    "|exp10|cbrt|erf|erfc|ldexp"
)
# LLVM moves up to this many bytes well by itself. More, it would move one at a time.
_SHORT_MOVE = 127
# A GPU has no fence that only binds the compiler.
_FENCE, _BARRIER = (
    'fence syncscope("singlethread") seq_cst',
    'call void asm sideeffect "", "~{memory}"()',
)
_WIDTHS = {16: "<4 x i32>", 8: "i64", 4: "i32", 1: "i8"}


def ptx_of(code: GpuCode, libdevice: str) -> str:
    """`libdevice` is the path of NVIDIA's bitcode."""
    family = cache.family_of(hashlib.sha256(f"{libdevice}{code.text}".encode()).hexdigest())
    data = cache.load(family)
    if data is None:
        text = _with_wide_moves(_with_libdevice(code.text.replace(_FENCE, _BARRIER))) + _entry(code)
        data = _compiled(text, libdevice, {each.on_gpu for each in code.tables}).encode()
        cache.save(family, data)
    return data.decode()


@functools.cache
def _target_machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_CARD, opt=3)


def _compiled(text: str, libdevice: str, tables: set[str]) -> str:
    with machine.LOCK:
        target, context = _target_machine(), llvm.create_context()
        module = machine.parsed(text, target, context)
        if "@__nv_" in text:
            library = llvm.parse_bitcode(Path(libdevice).read_bytes(), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            module.link_in(library)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name not in {ENTRY, *tables}:
                value.linkage, value.name = "internal", re.sub(r"^|\W", "_", value.name)
        machine.optimise(module, target, 3, vectorise=False)
        return str(target.emit_assembly(module))


def _entry(code: GpuCode) -> str:
    listed = ", ".join(
        f"{'ptr align 16' if each.is_address else 'i64'} %p{position}"
        for position, each in enumerate(code.parameters)
    )
    return textwrap.dedent(f"""
        define ptx_kernel void @{ENTRY}({listed}) "nvvm.maxntid"="{BLOCK}" {{
        %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
        %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
        %first = mul i32 %block, {BLOCK}
        %own = add i32 %first, %lane
        %all = mul i32 %blocks, {BLOCK}
        %thread = zext i32 %own to i64
        %threads = zext i32 %all to i64
        call void @run_thread(i64 %thread, i64 %threads, {listed})
        ret void
        }}
    """)


def _with_libdevice(text: str) -> str:
    def renamed(found: re.Match[str]) -> str:
        return f"@__nv_{found['name']}{'f' if found['bits'] == '32' else ''}("

    function = rf"@(?:llvm\.)?(?P<name>{_ELEMENTARY})(?:\.f(?P<bits>32|64)(?:\.i32)?)?\("
    text = re.sub(function, renamed, text)
    # LLVM's own remainder is not exact on a GPU.
    remainder = r"= frem (?:\w+ )*?double ([^,]+), (\S+)"
    text, count = re.subn(remainder, r"= call double @__nv_fmod(double \1, double \2)", text)
    return text + "\ndeclare double @__nv_fmod(double, double)" if count else text


def _with_wide_moves(text: str) -> str:
    """Long copies and fills go up to 16 bytes at a time, as their addresses allow."""

    def replaced(found: re.Match[str]) -> str:
        if found["size"].isdigit() and int(found["size"]) <= _SHORT_MOVE:
            return found[0]
        name = {"memcpy": "copy", "memmove": "move", "memset": "fill"}[found["name"]]
        return f"call void @{name}_bytes({found['ends']}, i64 {found['size']})"

    call = (
        r"(?:tail )?call void @llvm\.(?P<name>memcpy|memmove|memset)[.\w]*\("
        r"(?P<ends>.*), i64 (?:[^,\n]* )?(?P<size>[^ ,\n]+), i1 (?:noundef )?false\).*"
    )
    text = re.sub(r"(alloca \[\d\d+ x i8\], align) 8", r"\1 16", re.sub(call, replaced, text))
    return "\n".join([text, _by_width("copy"), _by_width("fill"), _MOVE])


def _by_width(name: str) -> str:
    """`copy_bytes(target, source, size)` or `fill_bytes(target, byte, size)`."""
    is_copy = name == "copy"
    lines = [
        f"define internal void @{name}_bytes(ptr %target, {'ptr' if is_copy else 'i8'} %source, "
        "i64 %size) alwaysinline {",
        "%to = ptrtoint ptr %target to i64",
        "%from = ptrtoint ptr %source to i64" if is_copy else "%from = add i64 0, 0",
        "%ends = or i64 %to, %from\n%bits = or i64 %ends, %size",
        "%is.empty = icmp eq i64 %size, 0\nbr i1 %is.empty, label %done, label %try16",
    ]
    for width, narrower in zip(_WIDTHS, [*list(_WIDTHS)[1:], None], strict=True):
        kind, bytewise = _WIDTHS[width], f"<{width} x i8>"
        otherwise = f"try{narrower}" if narrower else "done"
        if is_copy:
            item = f"%from{width} = getelementptr i8, ptr %source, i64 %at{width}\n"
            item += f"%item{width} = load {kind}, ptr %from{width}, align {width}"
        else:
            item = f"%one{width} = insertelement {bytewise} poison, i8 %source, i32 0\n"
            item += f"%all{width} = shufflevector {bytewise} %one{width}, {bytewise} poison, "
            item += f"<{width} x i32> zeroinitializer\n"
            item += f"%item{width} = bitcast {bytewise} %all{width} to {kind}"
        lines.append(f"""
            try{width}:
            %rest{width} = and i64 %bits, {width - 1}
            %fits{width} = icmp eq i64 %rest{width}, 0
            br i1 %fits{width}, label %loop{width}, label %{otherwise}
            loop{width}:
            %at{width} = phi i64 [0, %try{width}], [%next{width}, %loop{width}]
            {item}
            %to{width} = getelementptr i8, ptr %target, i64 %at{width}
            store {kind} %item{width}, ptr %to{width}, align {width}
            %next{width} = add nuw i64 %at{width}, {width}
            %more{width} = icmp ult i64 %next{width}, %size
            br i1 %more{width}, label %loop{width}, label %done
        """)
    return "\n".join([*lines, "done:\nret void\n}"])


_MOVE = """
define internal void @move_bytes(ptr %target, ptr %source, i64 %size) alwaysinline {
entry:
%to = ptrtoint ptr %target to i64
%from = ptrtoint ptr %source to i64
%distance = sub i64 %to, %from
%is.ahead = icmp ult i64 %distance, %size
br i1 %is.ahead, label %overlapping, label %forwards
forwards:
call void @copy_bytes(ptr %target, ptr %source, i64 %size)
ret void
overlapping:
%is.same = icmp eq i64 %distance, 0
br i1 %is.same, label %done, label %backwards
backwards:
call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %size, i1 false)
br label %done
done:
ret void
}
"""
