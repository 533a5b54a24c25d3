"""The seeds and options that wait for the resets of a batch, wherever its envs run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vecconn.core.buffers import Buffers
from vecconn.core.definition import EnvIds
from vecconn.core.seeding import Seeds

Options = Mapping[str, Any]
# One entry per env named. Where all are alike, they are one object.
OptionsByEnv = Sequence[Options | None]


def options_in(field: str, option_fields: Mapping[str, str]) -> list[str]:
    """The waiting options that `set_attr` on a field cancels."""
    return [name for name, held_in in option_fields.items() if held_in == field]


class Schedule:
    """What `set_seeds` and `set_options` gave, by env.

    The column `seeds_used` counts the seeds that each env has taken, so a kernel or a worker
    that takes one moves this schedule on too.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.seeds: dict[int, Seeds] = {}
        self.options: dict[int, dict[str, object]] = {}

    def set_seeds(self, env_ids: EnvIds, seeds: Sequence[Seeds]) -> None:
        """An entry that is None lets the env's stream go on."""
        self.seeds.update(zip(env_ids, seeds, strict=True))
        self._buffers.seeds_used[self._buffers.definition.id_array(env_ids)] = 0

    def take_seed(self, env: int, given: int | None) -> int | None:
        """The seed for a reset. One that is given comes first, and uses none up."""
        seeds, used = self.seeds.get(env, ()), self._buffers.seeds_used[env]
        if given is not None or used >= len(seeds):
            return given
        self._buffers.seeds_used[env] += 1
        return seeds[used]

    def last_seed(self, env: int) -> int:
        """Of an env that has taken one."""
        taken = self.seeds[env][: self._buffers.seeds_used[env]]
        return next(seed for seed in reversed(taken) if seed is not None)

    def remaining_seeds(self) -> dict[int, Seeds]:
        """Of the envs that have any left."""
        used = self._buffers.seeds_used
        return {env: own[used[env] :] for env, own in self.seeds.items() if used[env] < len(own)}

    def set_options(self, env_ids: EnvIds, options: OptionsByEnv) -> None:
        for env, given in zip(env_ids, options, strict=True):
            if given:
                self.options.setdefault(env, {}).update(given)

    def options_for(self, env: int, given: Options | None) -> dict[str, object] | None:
        """For an env that gets lasting options in every reset. A copy, since envs pop from it."""
        if given is None and env not in self.options:
            return None
        return {**self.options.get(env, {}), **(given or {})}

    def take_options(self, env: int) -> dict[str, object]:
        """For an env that keeps its options in fields, and so needs them only once."""
        return self.options.pop(env, {})

    def forget_options(self, env_ids: Iterable[int], names: Sequence[str] | None = None) -> None:
        """Those of these names, or all."""
        for env in self.options.keys() & env_ids if self.options else ():
            for name in names or ():
                self.options[env].pop(name, None)
            if names is None or not self.options[env]:
                del self.options[env]
