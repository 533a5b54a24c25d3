"""Runs a GPU kernel's own text on the CPU, a thread at a time, so that any machine can test it."""

import ctypes
import functools

import torch

from vecconn.compiler.gpu.ptx import BLOCK
from vecconn.compiler.native import machine


class EmulatedDevice:
    place, most_threads, total_memory = torch.device("cpu"), BLOCK, 2**34

    def __init__(self, name):
        pass

    def follow_caller(self):
        return 0

    def synchronize(self):
        pass

    def shared_word(self):
        return torch.zeros(1, dtype=torch.int64)

    def load(self, code):
        return EmulatedProgram(code)


@functools.cache
def _loaded(code):
    loads, arguments = [], []
    for at, parameter in enumerate(code.parameters):
        kind = "ptr" if parameter.is_address else "i64"
        loads.append(f"%at{at} = getelementptr i64, ptr %words, i64 {at}")
        loads.append(f"%p{at} = load {kind}, ptr %at{at}")
        arguments.append(f"{kind} %p{at}")
    newline = "\n"
    launch = f"""
        define void @launch(ptr %words, i64 %threads) {{
        entry:
        {newline.join(loads)}
        br label %next
        next:
        %left = phi i64 [%threads, %entry], [%thread, %next]
        %thread = sub i64 %left, 1
        call void @run_thread(i64 %thread, i64 %threads, {", ".join(arguments)})
        %is.last = icmp eq i64 %thread, 0
        br i1 %is.last, label %done, label %next
        done:
        ret void
        }}"""
    return machine.Loaded(machine.compile_text(code.text + launch, (), level=1)[0])


class EmulatedProgram:
    def __init__(self, code):
        loaded, signature = _loaded(code), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._launch = signature(loaded.address("launch"))
        self.tables = {each.on_gpu: loaded.address(each.on_gpu) for each in code.tables}

    def prepare(self, words, threads):
        self._words, self._threads = words, -(-threads // BLOCK) * BLOCK

    def launch(self):
        self._launch(self._words.ctypes.data, self._threads)
