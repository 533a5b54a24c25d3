"""Stand-ins for envs that are no Python objects of this process."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from vecconn.environment.adapters.env_list import Arguments


class Reach(NamedTuple):
    """How to get at the envs of a batch. Each function takes a name, and then env ids."""

    num_envs: int
    backend_name: str
    look_up: Callable[[str, list[int], Arguments], tuple[Any, ...]]
    assign: Callable[[str, list[int], Sequence[object]], None]


class Handles(Sequence[Any]):
    def __init__(self, reach: Reach) -> None:
        self._reach = reach

    def __len__(self) -> int:
        return self._reach.num_envs

    def __getitem__(self, env_id: Any) -> Any:
        index = range(len(self))[env_id]
        if isinstance(index, range):
            return [self[i] for i in index]
        return _Handle(self._reach, index)


class _Handle:
    def __init__(self, reach: Reach, env_id: int) -> None:
        object.__setattr__(self, "_reach", reach)
        object.__setattr__(self, "_env_id", env_id)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        look_up = partial(self._reach.look_up, name, [self._env_id])
        (value,) = look_up(None)
        if inspect.ismethod(value):  # Of a copy, perhaps. The call must reach the env itself.
            return lambda *args, **kwargs: look_up((args, kwargs))[0]
        return value

    def __setattr__(self, name: str, value: object) -> None:
        self._reach.assign(name, [self._env_id], [value])

    def __repr__(self) -> str:
        return f"<env {self._env_id} of a {self._reach.backend_name} batch>"
