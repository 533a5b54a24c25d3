"""Stand-ins for envs that are no Python objects of this process."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any


class Handles(Sequence[Any]):
    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __len__(self) -> int:
        return self._backend.definition.num_envs

    def __getitem__(self, env_id: Any) -> Any:
        index = range(len(self))[env_id]
        if isinstance(index, range):
            return [self[i] for i in index]
        return _Handle(self._backend, index)


class _Handle:
    def __init__(self, backend: Any, env_id: int) -> None:
        vars(self).update(_backend=backend, _env_ids=[env_id])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        look_up = partial(self._backend.get_attr, self._env_ids, name)
        (value,) = look_up()
        if inspect.ismethod(value):  # Of a copy, perhaps. The call must reach the env itself.
            return lambda *args, **kwargs: look_up((args, kwargs))[0]
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        self._backend.set_attr(self._env_ids, name, [value])

    def __repr__(self) -> str:
        return f"<env {self._env_ids[0]} of a {self._backend.name} batch>"
