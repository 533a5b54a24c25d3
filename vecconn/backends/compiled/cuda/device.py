"""An NVIDIA GPU. PyTorch owns its memory and streams, and the driver runs our kernels on them."""

import weakref
from typing import TYPE_CHECKING

import numpy as np

from vecconn.backends.base import UnsupportedError
from vecconn.compiler.gpu import ptx
from vecconn.compiler.kernel import GpuCode
from vecconn.core.system import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "cuda")


class Device:
    """The card that `name` stands for, such as "cuda:1".

    Attributes:
        place: What PyTorch calls it.
        most_threads: How many it runs at once.
    """

    def __init__(self, name: "str | int | torch.device") -> None:
        if not torch.cuda.is_available():
            raise UnsupportedError(
                "vectorization_mode='cuda' needs an NVIDIA GPU and a build of PyTorch for CUDA, "
                "and `torch.cuda.is_available()` is False. Use vectorization_mode='compiled'."
            )
        place = torch.device(name)
        index = torch.cuda.current_device() if place.index is None else place.index
        if place.type != "cuda" or index >= torch.cuda.device_count():
            last = torch.cuda.device_count() - 1
            raise ValueError(f"`device` is {name!r}. Give one of 'cuda:0' to 'cuda:{last}'.")
        self.place, self._index = torch.device("cuda", index), index
        card = torch.cuda.get_device_properties(index)
        self.most_threads = card.multi_processor_count * card.max_threads_per_multi_processor
        self.total_memory: int = card.total_memory
        self._stream = torch.cuda.current_stream(index)
        self._handle: int = self._stream.cuda_stream

    def follow_caller(self) -> int:
        """The handle of the caller's stream, which from now on comes after our earlier work."""
        # Triton asks in this way too: the public call takes as long as a launch.
        if torch._C._cuda_getCurrentRawStream(self._index) != self._handle:
            earlier, self._stream = self._stream, torch.cuda.current_stream(self._index)
            self._handle = self._stream.cuda_stream
            if not torch.cuda.is_current_stream_capturing():
                self._stream.wait_stream(earlier)
        return self._handle

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._index)

    def shared_word(self) -> "torch.Tensor":
        """A zero in the host's memory, which kernels can write."""
        return torch.zeros(1, dtype=torch.int64, pin_memory=True)

    def load(self, code: GpuCode) -> "Program":
        return Program(self, code)


class Program:
    """A kernel on a card."""

    def __init__(self, device: Device, code: GpuCode) -> None:
        self._driver = driver = require("cuda.bindings.driver", "cuda")
        libdevice = require("cuda.pathfinder", "cuda").find_bitcode_lib("device")
        self._device = device
        _checked(driver.cuInit(0))
        (card,) = _checked(driver.cuDeviceGet(device.place.index))
        (self._context,) = _checked(driver.cuDevicePrimaryCtxRetain(card))
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            text = ptx.ptx_of(code, libdevice).encode() + b"\0"
            (self._module,) = _checked(driver.cuModuleLoadData(text))
            (self._entry,) = _checked(driver.cuModuleGetFunction(self._module, ptx.ENTRY.encode()))
            self.tables = {
                name: int(_checked(driver.cuModuleGetGlobal(self._module, name.encode()))[0])
                for _, name, _ in code.tables
            }
        finally:
            driver.cuCtxPopCurrent()
        weakref.finalize(self, driver.cuModuleUnload, self._module).atexit = False

    def prepare(self, words: np.ndarray, threads: int) -> None:
        """Each launch takes its parameters from these words, as they are then."""
        self._words, self._blocks = words, -(-threads // ptx.BLOCK)
        self._places = words.ctypes.data + 8 * np.arange(len(words), dtype=np.int64)
        self._parameters = self._places.ctypes.data

    def launch(self) -> None:
        driver, stream = self._driver, self._device.follow_caller()
        driver.cuCtxPushCurrent(self._context)
        result = driver.cuLaunchKernel(
            self._entry, self._blocks, 1, 1, ptx.BLOCK, 1, 1, 0, stream, self._parameters, 0
        )
        driver.cuCtxPopCurrent()
        if result[0]:
            _checked(result)


def _checked(result: tuple[int, ...]) -> tuple[int, ...]:
    """The driver's functions return a status, and then their results."""
    status, *results = result
    if status:
        raise RuntimeError(f"NVIDIA's driver failed with {status!r}.")
    return tuple(results)
