"""A GPU's copy of a compiled batch, and the parameters that lead a kernel to it."""

from collections.abc import Sequence

import numpy as np
import torch

from vecconn.backends.compiled.cuda.device import Device, Program
from vecconn.backends.compiled.cuda.heaps import Constants, Heaps
from vecconn.backends.compiled.driver import KernelBackend
from vecconn.compiler.gpu import grid, protocol, ptx
from vecconn.compiler.kernel import GpuCode
from vecconn.compiler.launcher.plan import Column
from vecconn.compiler.native import arenas
from vecconn.compiler.native.module import POOL

# Beyond what each line of a step and a reset takes once: for the lines that are in loops.
_HEAP_SLACK, _SCRATCH_SLACK = 1024, 16384
# Fewer threads run where their own memory would take more than this share of the card's.
_SHARE_FOR_THREADS = 16
# What a step reports. The kernel need not use them all.
_ALWAYS = ("streams", "active", "alive", "done", "episode_returns", "episode_lengths")


class Mirror:
    """Copies a batch to a GPU.

    Args:
        extra_memory: Bytes to add to each env's heap, and to its room for temporaries.

    Attributes:
        tensors: By name, the columns. Observations are in `frame`.
        frame: The leaves of the current observations.
        words: The kernel's parameters, and `places` where each is.
    """

    def __init__(
        self, host: KernelBackend, device: Device, program: Program, extra_memory: int
    ) -> None:
        self._host, self._device, runner = host, device, host.runner
        code, storage = runner.kernel.gpu, host.state.storage
        assert code is not None
        self.places = {each.name: at for at, each in enumerate(code.parameters)}
        # The last word takes what the kernel has no parameter for.
        self.words = np.zeros(len(self.places) + 1, np.int64)
        self.tensors: dict[str, torch.Tensor] = {}
        self.frame: Sequence[torch.Tensor] = [
            self._sent(leaf) for leaf in host.buffers.frame.numeric_leaves()
        ]
        self._pending = {
            name: (self._sent(mask), self._sent(values))
            for name, (mask, values) in host.pending_options().items()
        }
        apart = {"heap", *storage.roots, *(c.name for c in host.plan.observations)}
        apart |= {column.name for column in host.plan.actions}
        wanted = {*self.places, *_ALWAYS, *(f"self.{name}" for name in self._pending)} - apart
        self._columns = [
            column
            for column in runner.kernel.columns
            if column.name in wanted and column.role != "uniform" and not grid.is_tape(column)
        ]
        for column in self._columns:
            self._send_column(column)
        self._constants = Constants(runner, storage, self.tensors["streams"], program.tables)
        self._set_uniforms()
        self._send_changes()
        self._heaps = self._send_heaps(code, extra_memory) if storage.roots else None
        program.prepare(self.words, self._give_threads_memory(code, extra_memory))

    def set(self, name: str, word: int) -> None:
        self.words[self.places.get(name, -1)] = word

    def point(self, name: str, tensor: torch.Tensor) -> None:
        self.tensors[name] = tensor
        self.set(name, tensor.data_ptr())

    def _sent(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device.place, copy=True)

    def _send_column(self, column: Column) -> None:
        runner = self._host.runner
        array = runner.arrays[column.name]
        is_alike = grid.is_option(column) and runner.is_alike(column)
        self.point(column.name, self._sent(array[:1] if is_alike else array))
        self.set(protocol.mask_of(column.name), 0 if is_alike else -1)

    def _set_uniforms(self) -> None:
        runner = self._host.runner
        for column in runner.kernel.columns:
            if column.role == "uniform":
                self.set(column.name, runner.uniform(column.name))
        for name, array in runner.shared.items():
            self.set(f"self.{name}.0", self._constants.on_gpu(array.ctypes.data))
        self.set(POOL.name, self._constants.pool.data_ptr())
        self.set(protocol.NUM_ENVS, self._host.definition.num_envs)

    def _send_changes(self) -> None:
        rows = []
        for name, (mask, values) in self._pending.items():
            ends = mask, values, self.tensors[f"self.{name}"]
            rows.append([*(each.data_ptr() for each in ends), values[0].nbytes])
        self.point(protocol.CHANGES, self._sent(np.array(rows, np.int64)))
        self.set(protocol.NUM_CHANGES, len(rows))

    def _send_heaps(self, code: GpuCode, extra_memory: int) -> Heaps:
        reserve = code.heap_bytes + _HEAP_SLACK + extra_memory if code.heap_bytes else 0
        # With room beyond the reserve, a collection is not needed after every step.
        room = reserve + _HEAP_SLACK + extra_memory if reserve else 0
        heaps = Heaps(self._host.state.storage, self._constants, room)
        for name, tensor in heaps.columns.items():
            self.point(name, tensor)
        self.point(protocol.ROOTS, heaps.roots)
        self.set(protocol.NUM_ROOTS, len(heaps.roots))
        self.set(protocol.HEAP_RESERVE, reserve)
        return heaps

    def _give_threads_memory(self, code: GpuCode, extra_memory: int) -> int:
        """Returns the number of threads."""
        device, num_envs = self._device, self._host.definition.num_envs
        if not (code.heap_bytes or code.scratch_bytes):
            return num_envs
        scratch = arenas.CHUNK_HEADER
        if code.scratch_bytes:
            scratch += -(-(code.scratch_bytes + _SCRATCH_SLACK + extra_memory) // 8) * 8
        each = scratch + (self._heaps.row_bytes if self._heaps and code.heap_bytes else 0)
        affordable = device.total_memory // _SHARE_FOR_THREADS // each
        blocks = max(min(num_envs, device.most_threads, affordable) // ptx.BLOCK, 1)
        spare = torch.empty(blocks * ptx.BLOCK * each, dtype=torch.uint8, device=device.place)
        self.point(protocol.SPARE, spare)
        self.set(protocol.SPARE_BYTES, each)
        self.set(protocol.SCRATCH_BYTES, scratch)
        return blocks * ptx.BLOCK

    def download(self) -> None:
        """Bring the host's batch to where the GPU's stands."""
        host = self._host
        pairs = list(zip(host.buffers.frame.numeric_leaves(), self.frame, strict=True))
        changing = {f"self.{name}" for name in self._pending}
        for column in self._columns:
            if not grid.is_option(column) or column.name in changing:
                pairs.append((host.runner.arrays[column.name], self.tensors[column.name]))
        for name, (mask, _) in host.pending_options().items():
            pairs.append((mask, self._pending[name][0]))
        for array, tensor in pairs:
            torch.from_numpy(array).copy_(tensor)
        if self._heaps is not None:
            self._heaps.download()
        host.note_steps_elsewhere()
