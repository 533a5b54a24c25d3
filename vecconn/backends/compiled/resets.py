"""The seeds and options that the resets of a compiled batch apply."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecconn.backends.base import OptionsByEnv
from vecconn.backends.compiled.attributes import Attributes
from vecconn.core.seeding import Seeds
from vecconn.environment.base import has_own_set_options
from vecconn.environment.options import check_changeable, episode_options, parse_options

# For each option, the envs that it is set for and their values.
Changes = list[tuple[str, np.ndarray, Any]]


class Resets:
    """Holds what waits for a reset, and applies it just before.

    Attributes:
        schedules: The episode seeds of the envs that have some left.
    """

    def __init__(self, attributes: Attributes, seeds_used: np.ndarray) -> None:
        self._attributes, self._seeds_used = attributes, seeds_used
        self._plan, self._env = attributes.plan, attributes.env
        self.schedules: dict[int, Seeds] = {}

    def parse_options(self, env_ids: np.ndarray, options: OptionsByEnv, lasting: bool) -> Changes:
        """What these options would change. Changes nothing itself."""
        if not any(options):
            return []
        env, own = self._env, has_own_set_options(self._env)
        alike = not own and len(set(map(id, options))) == 1
        groups = [env_ids] if alike else env_ids[:, None]
        changes: dict[str, tuple[list[Any], list[Any]]] = {}
        for ids, given in zip(groups, options, strict=False):
            given = (given or {}) if lasting else episode_options(env, given)
            parsed = self._try_options(int(ids[0]), given) if own else parse_options(env, given)
            for name, value in parsed.items():
                if name in self._plan.shared:
                    raise ValueError(f"`{name}` is shared by all envs. Swap it with `set_attr`.")
                if name in self._plan.fields:
                    found = changes.setdefault(name, ([], []))
                    found[0].append(ids)
                    found[1].append(value)
        return [(name, np.concatenate(ids), values) for name, (ids, values) in changes.items()]

    def _try_options(self, env_id: int, options: Mapping[str, Any]) -> dict[str, Any]:
        """Run the class's own `set_options` on a copy, and see what it changed."""
        shared = [vars(self._env)[name] for name in self._plan.shared]
        env = copy.deepcopy(self._attributes.detached(env_id), {id(each): each for each in shared})
        before = dict(vars(env))
        if options:
            env.set_options(options)
        changed = {n: v for n, v in vars(env).items() if n in options or v is not before.get(n)}
        for name in changed.keys() - self._plan.fields.keys():
            check_changeable(self._env, name, changed.pop(name))
        return changed

    def postpone(self, name: str, env_ids: np.ndarray, values: Any) -> None:
        """Set a field at these envs' next resets."""
        array, pending = self._attributes.arrays[name], self._attributes.pending
        if name not in pending:
            pending[name] = np.zeros(len(array), np.bool_), np.zeros_like(array)
        mask, later = pending[name]
        mask[env_ids], later[env_ids] = True, values

    def prepare(self, env_ids: np.ndarray, seeds: Seeds | None, episode: Changes) -> None:
        """Apply seeds, then lasting options, then those for this episode."""
        attributes = self._attributes
        if self.schedules:
            seeds = list(map(self._scheduled, env_ids.tolist(), seeds or [None] * len(env_ids)))
        if seeds:
            attributes.streams.seed(env_ids, seeds)
        for name, (mask, later) in list(attributes.pending.items()):
            due = env_ids[mask[env_ids]]
            attributes.write(name, due, later[due])
            mask[due] = False
            if not mask.any():
                del attributes.pending[name]
        for name, ids, values in episode:
            if name in self._env._options:
                self.postpone(name, ids, attributes.arrays[name][ids])
            attributes.write(name, ids, values)

    def _scheduled(self, env_id: int, seed: int | None) -> int | None:
        if seed is not None or env_id not in self.schedules:
            return seed
        first, *rest = self.schedules.pop(env_id)
        self._seeds_used[env_id] += 1
        if rest:
            self.schedules[env_id] = rest
        return first
