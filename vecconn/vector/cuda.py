"""Gymnasium's `VectorEnv` for compiled envs on a GPU. It takes and gives PyTorch's tensors."""

import contextlib
import enum
import secrets
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from vecconn.backends.base import UnsupportedError
from vecconn.backends.compiled import saving
from vecconn.backends.compiled.cuda.batch import DeviceBatch, Frame, mask_of_envs
from vecconn.backends.compiled.cuda.device import Device
from vecconn.backends.compiled.cuda.infos import LazyInfos, as_tensors, groups_of
from vecconn.backends.compiled.driver import KernelBackend
from vecconn.backends.compiled.unchanged import tapes
from vecconn.backends.compiled.unchanged.results import Infos
from vecconn.backends.snapshot import Snapshot
from vecconn.compiler.gpu.grid import RESULTS
from vecconn.compiler.launcher.plan import RESET, STEP, final_name, tape_name
from vecconn.connector.updates import ConnectorStatus
from vecconn.core.infos import Info
from vecconn.core.spaces import assembler
from vecconn.vector.base import ON_GPU, ConnectorVectorEnv

Observations = Any
StepResult = tuple[Observations, torch.Tensor, torch.Tensor, torch.Tensor, Mapping[str, object]]


class _Home(enum.Enum):
    """Where the envs' current state is."""

    HOST, GPU = range(2)


_GPU = _Home.GPU


class CudaVectorEnv(VectorEnv[Any, Any, Any]):
    """What `make_vec(..., "cuda")` gives. A step is queued on the caller's stream, and returns.

    So an invalid action, or an error in an env, is raised by a later call. `synchronize` waits
    for it. The batch then needs a full reset.

    Args:
        must_seed: Whether the envs are clones, whose generators are alike until a seeded reset.

    Attributes:
        definition: The spaces by env, then by agent.
        device: Where the tensors are.
        copy: Whether results are new tensors. If not, observations last for one more step, and
            the rest until the next.
    """

    def __init__(
        self,
        host: ConnectorVectorEnv,
        device: Device,
        copy: bool = True,
        extra_memory: int = 0,
        must_seed: bool = False,
    ) -> None:
        backend = host.connector.backend
        assert isinstance(backend, KernelBackend)
        self._host, self._home, self.copy, self.device = host, _Home.HOST, copy, device.place
        self.num_envs, self.autoreset_mode = host.num_envs, host.autoreset_mode
        self.single_observation_space = host.single_observation_space
        self.single_action_space = host.single_action_space
        self.metadata, self.render_mode = (
            {**host.metadata, ON_GPU: str(self.device)},
            host.render_mode,
        )
        self._batch = DeviceBatch(backend, device, extra_memory)
        self.definition = backend.definition
        self._plan, self._alarm = backend.plan, self._batch.alarm
        self._assemble = assembler(self.single_observation_space)
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._must_seed = must_seed
        self._spare_frame: Frame = ()
        # The host's batch is given these infos only for a snapshot, since reading them is slow.
        self._last_tapes: dict[str, torch.Tensor] = {}

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        return self._host.observation_space

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return self._host.action_space

    # Where the state is.

    def on_gpu(self) -> DeviceBatch:
        """The batch, ready to step. A trainer may have it write straight into a rollout."""
        if self._home is _GPU and self._alarm[0]:
            self.synchronize()
        if self._home is not _GPU:
            self._host.connector.check_ready()
            self._batch.upload()
            self._spare_frame = [torch.zeros_like(leaf) for leaf in self._batch.mirror.frame]
            self._home = _GPU
        return self._batch

    def _on_host(self) -> ConnectorVectorEnv:
        self.synchronize()
        self._download()
        return self._host

    def _download(self) -> None:
        if self._home is _GPU and self._batch.launches:
            self._batch.mirror.download()
            self._last_tapes = self._tapes()
        self._home = _Home.HOST

    def synchronize(self) -> None:
        """Wait for the steps so far, and raise the first error in them."""
        if self._home is _GPU and (error := self._batch.take_failure()) is not None:
            self._download()
            self._host.connector.set_status(ConnectorStatus.ERROR)
            raise error

    # Steps and resets.

    def step(self, actions: object) -> StepResult:  # type: ignore[override]
        """Step every env. Actions may be tensors, anything with DLPack, or NumPy's arrays."""
        batch = self.on_gpu()
        tensors, frame = batch.mirror.tensors, batch.mirror.frame
        if self.copy:
            observations: Frame = [torch.empty_like(leaf) for leaf in frame]
            results = [torch.empty_like(tensors[name]) for name in RESULTS]
            batch.step(actions, frame, observations, results)
        else:
            observations, results = self._spare_frame, [tensors[name] for name in RESULTS]
            batch.step(actions, observations, None, results)
            self._spare_frame = frame
        has_infos = self._same_step or self._plan.infos or batch.tapes
        rewards, terminated, truncated = results
        infos = self._step_infos() if has_infos else {}
        return self._assemble(iter(observations)), rewards, terminated, truncated, infos

    def reset(  # type: ignore[override]
        self, *, seed: Any = None, options: Any = None
    ) -> tuple[Observations, Mapping[str, object]]:
        """Reset all envs, or those in `options["reset_mask"]`, and return the whole batch.

        A reset with a mask and nothing else stays on the GPU. Any other runs on the host.
        """
        if options and "reset_mask" in options:
            count, agents = self.definition.num_envs, self.definition.num_agents
            mask = mask_of_envs(options["reset_mask"], count, agents, self.device)
            if seed is None and len(options) == 1:
                return self._reset_on_gpu(mask)
            options = {**options, "reset_mask": np.repeat(mask.cpu().numpy(), agents)}
        if self._must_seed and seed is None:
            seed = secrets.randbits(31)  # Env i adds i, and many take no more than 32 bits.
        first = self._on_host().reset(seed=seed, options=options)
        self._must_seed = False
        return self._from_host(*first)

    def _from_host(self, observations: object, infos: Info) -> tuple[Observations, Info]:
        self._last_tapes = {}
        self.on_gpu()
        moved = as_tensors((observations, infos), self.device)
        assert isinstance(moved, tuple)
        return moved[0], moved[1]

    def _reset_on_gpu(self, mask: torch.Tensor) -> tuple[Observations, Mapping[str, object]]:
        batch = self.on_gpu()
        frame = batch.mirror.frame
        copies = [torch.empty_like(leaf) for leaf in frame] if self.copy else None
        batch.reset(mask, copies)
        rows = mask.repeat_interleave(self.definition.num_agents)
        return self._assemble(iter(copies or frame)), self._with_tapes(self._declared("", rows))

    # Infos.

    def may_give_info(self, key: str) -> bool:
        """Whether the env declares this key, or its code has it."""
        constants = (each for each in self._batch.host.runner.kernel.tokens if type(each) is str)
        return key in (*(info.key for info in self._plan.interface.infos), *constants)

    def _step_infos(self) -> Mapping[str, object]:
        infos = self._declared("", None)
        if not self._same_step:
            return self._with_tapes(infos)
        tensors = self._batch.mirror.tensors
        done, finals = tensors["done"].clone(), self._plan.finals
        leaves = (_where(done, tensors[finals[each].name]) for each in self._plan.observations)
        replaced = done
        if "completed" in tensors:  # An agent's last info is replaced only when its world ends.
            replaced = done & tensors["completed"].repeat_interleave(len(self._plan.agents))
        infos |= {"final_obs": self._assemble(leaves), "_final_obs": done, "_final_info": done}
        infos["final_info"] = self._declared(final_name(""), replaced)
        return self._with_tapes(infos, done)

    def _declared(self, prefix: str, shown: torch.Tensor | None) -> Info:
        """Those of `info_space`. `shown` is a mask of the rows that count."""
        tensors, infos = self._batch.mirror.tensors, {}
        for key, *leaves in self._plan.interface.infos:
            values, marks = (tensors[prefix + leaf.column] for leaf in leaves)
            mask = marks.clone() if shown is None else marks & shown
            infos[key], infos[f"_{key}"] = _where(mask, values), mask
        return infos

    def _tapes(self) -> dict[str, torch.Tensor]:
        tensors = self._batch.mirror.tensors
        names = {moment: tape_name(moment, "info") for moment in (STEP, RESET)}
        return {moment: tensors[name] for moment, name in names.items() if name in tensors}

    def _with_tapes(self, infos: Info, ended: torch.Tensor | None = None) -> Mapping[str, object]:
        if not self._batch.tapes:
            return infos
        ready = {key: value for key, value in infos.items() if key != "final_info"}
        return LazyInfos(ready, partial(_read_tapes, self._batch.forms, self._tapes(), ended))

    # What the last step left.

    def _column(self, name: str) -> torch.Tensor:
        batch = self.on_gpu()
        batch.device.follow_caller()
        return batch.mirror.tensors[name].clone()

    @property
    def active(self) -> torch.Tensor:
        """The rows that held a real transition in the last step."""
        return self._column("active")

    @property
    def alive(self) -> torch.Tensor:
        """The rows whose next action will be used."""
        return self._column("alive")

    @property
    def episode_returns(self) -> torch.Tensor:
        """For each row, the total reward of the last episode that ended."""
        return self._column("episode_returns")

    @property
    def episode_lengths(self) -> torch.Tensor:
        """For each row, the length of the last episode that ended."""
        return self._column("episode_lengths")

    # Calls that copy the envs to the host. The next step copies them back.

    def call(self, name: str, /, *args: Any, indices: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or of those in `indices`. Anything else is just read."""
        return self._on_host().call(name, *args, indices=indices, **kwargs)

    def get_attr(self, name: str, indices: Any = None) -> tuple[Any, ...]:
        """An attribute of each env. As in Gymnasium, a method is called."""
        return self._on_host().get_attr(name, indices)

    def set_attr(self, name: str, values: Any, indices: Any = None) -> None:
        """Set an attribute at once, for good. A list, tuple or tensor gives one value per env."""
        if isinstance(values, torch.Tensor):
            values = values.detach().cpu().numpy()[()]
        self._on_host().set_attr(name, values, indices)

    def render(self) -> tuple[Any, ...]:
        """One frame per env. For a few of a large batch, use `call("render", indices=...)`."""
        return self.call("render")

    def snapshot(self) -> Snapshot:
        """Everything needed to go on from here exactly, on a GPU or in "compiled" mode."""
        host, infos = self._on_host(), self._batch.host.infos
        for moment, column in self._last_tapes.items():
            assert isinstance(infos, Infos)
            infos.given[moment] = tapes.values_of(groups_of(self._batch.forms, column))  # type: ignore[assignment]
        return host.snapshot()

    def restore(self, snapshot: Snapshot) -> tuple[Observations, Info]:
        """Go back to a snapshot. Returns its observations and infos."""
        if saving.has_schedule(snapshot, self._batch.host.state):
            raise UnsupportedError(
                "This snapshot has seeds or options that wait for later episodes, which a GPU "
                "cannot give out. Restore it with vectorization_mode='compiled'."
            )
        return self._from_host(*self._on_host().restore(snapshot))

    def close_extras(self, **kwargs: Any) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(self._host.close)
            closing.callback(self._release)
            self.synchronize()

    def _release(self) -> None:
        self._home, self._spare_frame, self._last_tapes = _Home.HOST, (), {}
        self._batch.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _where(rows: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
    """A copy that is zero but for these rows. As bytes, which suits every dtype."""
    as_bytes = column.reshape(len(rows), -1).view(torch.uint8)
    return (as_bytes * rows[:, None]).view(column.dtype).view(column.shape)


def _read_tapes(
    forms: tapes.Forms,
    columns: Mapping[str, torch.Tensor],
    ended: torch.Tensor | None,
) -> Info:
    """`ended` is given under same-step auto-reset, where such an env's step gave its final info."""
    any_column = next(iter(columns.values()))

    def batched(shown: Mapping[str, torch.Tensor | None]) -> Info:
        moments = columns.keys() & shown.keys()
        groups = [each for m in moments for each in groups_of(forms, columns[m], shown[m])]
        found = as_tensors(tapes.batched(groups, len(any_column)), any_column.device)
        assert isinstance(found, dict)
        return found

    if ended is None:
        return batched({STEP: None, RESET: None})
    return batched({STEP: ~ended, RESET: None}) | {"final_info": batched({STEP: ended})}
