"""Steps and resets a compiled batch on a GPU. No call waits for it, unless it says so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded

from vecconn.backends.compiled.cuda import actions as conversion
from vecconn.backends.compiled.cuda.device import Device
from vecconn.backends.compiled.cuda.mirror import Mirror
from vecconn.backends.compiled.driver import TRIAL_ENVS, TRIAL_LIMIT, TRIAL_STEPS, KernelBackend
from vecconn.backends.compiled.runner import with_place
from vecconn.backends.compiled.unchanged.tapes import Forms
from vecconn.compiler import ir
from vecconn.compiler.gpu import grid, protocol
from vecconn.compiler.kernel import Kernel
from vecconn.compiler.launcher import control
from vecconn.compiler.schema import tape

Frame = Sequence[torch.Tensor]
_SHORTEST_TAPE = 16
_ON_THE_CPU = "vectorization_mode='compiled'"


class DeviceBatch:
    """Starts on the host, and has a mirror from the first `upload` on.

    Args:
        host: A batch whose plan is `for_gpu`.
        extra_memory: Bytes to add to each of an env's limits.

    Attributes:
        alarm: Its one item is set soon after a step has failed.
        launches: How many there have been since the upload.
        tapes: The names of the columns of infos that the kernel writes.
        forms: Reads them.
    """

    mirror: Mirror

    def __init__(self, host: KernelBackend, device: Device, extra_memory: int) -> None:
        self.host, self.device, self._extra_memory = host, device, extra_memory
        self._alarm = device.shared_word()
        self.alarm = self._alarm.numpy().data
        self._load(host.runner.kernel)
        (leaf, *_), rows = host.plan.action_leaves, host.definition.num_rows
        # The usual call passes one tensor that is already right.
        self._dtype = conversion.dtype_of(leaf.dtype) if leaf.path == () else None
        self._shape = torch.Size((rows, *leaf.shape))

    def _load(self, kernel: Kernel) -> None:
        assert kernel.gpu is not None
        self._kernel, self._program = kernel, self.device.load(kernel.gpu)
        used = {each.name for each in kernel.gpu.parameters}
        self.tapes = [c.name for c in kernel.columns if grid.is_tape(c) and c.name in used]
        self.forms = Forms(kernel.tokens, holds_infos=True)
        self._tape_words = self._longest_tape() + self._extra_memory // 8 if self.tapes else 0

    def _longest_tape(self) -> int:
        """A tape that grows takes twice what it needs, so this leaves a margin."""
        trial = self.host.trial(self._kernel, TRIAL_ENVS, TRIAL_LIMIT)
        trial.play(TRIAL_STEPS, seed=0)
        headers = (trial.compiled.buffers.columns[name] for name in self.tapes)
        return max(_SHORTEST_TAPE, *(int(each[:, tape.CAPACITY].max()) for each in headers))

    def upload(self) -> None:
        """Go on from where the host's batch stands. This waits."""
        self.release()
        if self.host.runner.kernel is not self._kernel:
            self._load(self.host.runner.kernel)
        self.device.follow_caller()
        self.mirror = mirror = Mirror(self.host, self.device, self._program, self._extra_memory)
        failure = torch.full((2,), protocol.NO_FAILURE, device=self.device.place)
        mirror.point(protocol.FAILURE, failure)
        mirror.point(protocol.ALARM, self._alarm)
        mirror.set(protocol.TAPE_WORDS, self._tape_words)
        mirror.set(protocol.COMMAND, control.STEP)
        self._words, self.launches, plan = mirror.words.data, 0, self.host.plan

        def places(names: Sequence[str]) -> list[int]:
            return [mirror.places.get(name, len(mirror.places)) for name in names]

        self._launch_at, self._misfits_at = places([protocol.LAUNCH, protocol.MISFITS])
        self._actions_at = places([column.name for column in plan.actions])
        self._frame_at = places([column.name for column in plan.observations])
        self._copies_at = places([protocol.copy_of(column.name) for column in plan.observations])
        self._results_at = list(zip(grid.RESULTS, places(grid.RESULTS), strict=True))

    def release(self) -> None:
        """Give the mirror's memory back, once no kernel uses it."""
        self.device.synchronize()
        vars(self).pop("mirror", None)

    def step(self, actions: Any, frame: Frame, copies: Frame | None, results: Frame) -> None:
        """Write the observations to `frame` and to `copies`, and `grid.RESULTS` to `results`."""
        words, tensors = self._words, self.mirror.tensors
        if (
            type(actions) is torch.Tensor
            and actions.dtype is self._dtype
            and actions.shape == self._shape
            and actions.device == self.device.place
            and actions.is_contiguous()
            and not (address := actions.data_ptr()) % grid.ALIGNMENT
        ):
            words[self._actions_at[0]], words[self._misfits_at] = address, 0
        else:
            # PyTorch reuses their memory only for work that follows this step on the stream.
            columns, misfits = conversion.converted(
                self.host.definition, actions, self.device.place
            )
            for at, column in zip(self._actions_at, columns, strict=True):
                words[at] = column.data_ptr()
            words[self._misfits_at] = 0 if misfits is None else misfits.data_ptr()
        for (name, at), tensor in zip(self._results_at, results, strict=True):
            tensors[name], words[at] = tensor, tensor.data_ptr()
        self._launch(frame, copies)

    def reset(self, env_mask: torch.Tensor, copies: Frame | None) -> None:
        """Reset these envs in the current frame, with no new seeds or options."""
        mirror = self.mirror
        self.device.follow_caller()
        mirror.tensors["flagged"].copy_(env_mask)
        rows = env_mask.repeat_interleave(self.host.definition.num_agents)
        for name in ("done", "active"):
            mirror.tensors[name].masked_fill_(rows, False)
        for name in grid.RESULTS:  # The caller may hold the last step's.
            mirror.point(name, mirror.tensors[name].masked_fill(rows, 0))
        mirror.set(protocol.COMMAND, control.RESET)
        self._launch(mirror.frame, copies)
        mirror.set(protocol.COMMAND, control.STEP)

    def _launch(self, frame: Frame, copies: Frame | None) -> None:
        words, mirror = self._words, self.mirror
        for leaf, at in enumerate(self._frame_at):
            words[at] = frame[leaf].data_ptr()
            words[self._copies_at[leaf]] = 0 if copies is None else copies[leaf].data_ptr()
        for name in self.tapes:  # New ones, since the last step's infos may be read at any time.
            shape = self.host.definition.num_envs, self._tape_words
            mirror.point(name, torch.empty(shape, dtype=torch.int64, device=self.device.place))
        mirror.frame = frame
        words[self._launch_at] = self.launches = self.launches + 1
        self._program.launch()

    def take_failure(self) -> BaseException | None:
        """The first error since the upload, if there was one. This waits."""
        self.device.synchronize()
        if not self.alarm[0]:
            return None
        self.alarm[0] = 0
        word = int(self.mirror.tensors[protocol.FAILURE][protocol.FAILED_ENV])
        env, status = divmod(word, 2**protocol.ENV_SHIFT)
        return with_place(self._error_of(status), env, self._kernel.place_of(status))

    def _error_of(self, status: int) -> BaseException:
        number = status % 2**ir.ERROR_BITS
        if number == protocol.INVALID_ACTION:
            space = self.host.definition.group.action_space
            return ValueError(f"An action was not valid for {space}. Call `reset()` to go on")
        if number == protocol.EPISODE_OVER:
            return ResetNeeded(
                "An env was stepped after it had finished, and auto-reset is disabled. Call "
                "`reset(options={'reset_mask': mask})` after each step that ends an episode."
            )
        if number == protocol.NEEDS_PYTHON:
            cause = "This prints, warns or logs, which needs Python, and a GPU cannot call that"
            return RuntimeError(f"{cause}. Remove it, or use {_ON_THE_CPU}")
        failure = self._kernel.failure_of(status)
        if failure.arguments is None:
            return _without_its_message(failure.cls)
        error = failure.cls(*failure.arguments)
        if failure.cls is MemoryError and not failure.is_users:
            error.add_note("On a GPU, raise the limit with vector_kwargs={'extra_memory': bytes}.")
        return error


def _without_its_message(cls: type[BaseException]) -> BaseException:
    """A class of the user's or of a library's may need its arguments even to be shown."""
    if cls.__module__ != "builtins":
        plain = {"__str__": BaseException.__str__, "__repr__": BaseException.__repr__}
        cls = type(cls.__name__, (cls,), plain | {"__module__": cls.__module__})
    error = cls.__new__(cls)
    error.args = (f"A GPU cannot make this error's message. {_ON_THE_CPU} shows it",)
    return error


def mask_of_envs(rows: object, count: int, agents: int, place: torch.device) -> torch.Tensor:
    """From `options["reset_mask"]`. A world is reset if all of its agents are named."""
    if not isinstance(rows, np.ndarray) and not hasattr(rows, "__dlpack__"):
        raise TypeError(f"`options['reset_mask']` must be a tensor or an array, got {type(rows)}")
    mask = conversion.as_tensor(rows.copy() if isinstance(rows, np.ndarray) else rows)
    if mask.shape != (count * agents,) or mask.dtype is not torch.bool:
        raise ValueError(
            f"`options['reset_mask']` must be {count * agents} bools, got the shape "
            f"{tuple(mask.shape)} and {mask.dtype}"
        )
    return mask.to(place).view(count, agents).all(1)
