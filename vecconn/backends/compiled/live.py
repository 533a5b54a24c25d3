"""One env of a compiled batch as a Python object whose fields are its row of the columns."""

import copy
from typing import Any

import numpy as np


def live_class(attributes: Any) -> type:
    """A subclass of the env's, on which methods run as Python. Give a bare instance `_env_id`.

    A generator is lent only if `np_random` is read. The caller takes it back from `_np_random`.
    """
    prototype, streams = attributes.env, attributes.streams
    base: Any = type(prototype)

    def field(name: str, array: np.ndarray) -> property:
        column = array.data if array.ndim == 1 else array
        return property(
            lambda env: column[env._env_id],
            lambda env, value: attributes.set_attr([env._env_id], name, [value]),
        )

    def shared(name: str) -> property:
        def swap(_: Any, data: Any) -> None:
            declared = base._fields.get(name)
            attributes.share(name, declared.parse(data) if declared else data)

        return property(lambda _: vars(prototype)[name], swap)

    def generator(env: Any) -> np.random.Generator:
        env._np_random = env._np_random or streams.generator(env._env_id)
        return env._np_random

    def seed(env: Any) -> int:
        return streams.seed_of(env._env_id) if env._np_random_seed is None else env._np_random_seed

    members: dict[str, Any] = {name: field(name, each) for name, each in attributes.arrays.items()}
    members |= {name: shared(name) for name in attributes.plan.shared}
    members = {name: staticmethod(value) for name, value in vars(prototype).items()} | members
    members |= {
        "_np_random": None,
        "_np_random_seed": None,
        "np_random": base.np_random.getter(generator),
        "np_random_seed": property(seed),
        "__setattr__": object.__setattr__,
        "__reduce_ex__": lambda env, _: (copy.copy, (attributes.detached(env._env_id),)),
    }
    live: Any = type(base)(base.__name__, (base,), {"__module__": base.__module__})
    for name, member in members.items():  # Only now, or they would be taken for defaults.
        setattr(live, name, member)
    return live
