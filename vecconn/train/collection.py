"""Plays a rollout with the current policies, here or wherever each share of the envs lives."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vecconn.backends.protocols import Share
from vecconn.connector.manual import ManualConnector
from vecconn.core import episodes
from vecconn.core.infos import Info
from vecconn.train import compiled_rollout
from vecconn.train.acting import Actor
from vecconn.train.advantages import Transitions
from vecconn.train.batches import Decisions
from vecconn.train.compiled_rollout import CompiledRollout
from vecconn.train.experience import Collected, Endings, Experience, check_finite, joined
from vecconn.train.policy import Policies, Policy
from vecconn.train.reports import InfoSums, OwnTotals, info_masks, masks_after_reset, rows_of
from vecconn.train.rollout import Rollout, Trajectories
from vecconn.train.simd.threads import ALONE, Threads

Keys = dict[str, int]


def _numeric(leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [leaf for leaf in leaves if not leaf.dtype.hasobject]


class _Player:
    """Plays one group's rows."""

    def __init__(self, policy: Policy, steps: Trajectories, threads: Threads) -> None:
        self.policy, self.steps, self._agents = policy, steps, len(steps.group.agents)
        width = policy.memory or 0
        self.decisions = Decisions.around(_numeric(steps.leaves), policy.actions.shape, width)
        self.decisions.starts[-1] = True
        self.actor = Actor(policy.network.design, policy.actions, self.decisions, threads)

    def go_on(self, policy: Policy) -> None:
        """From where the last rollout ended."""
        self.policy, decisions = policy, self.decisions
        decisions.starts[0], decisions.memory[0] = decisions.starts[-1], decisions.memory[-2]

    def decide(self, step: int, given_masks: object) -> object:
        policy, decisions, steps = self.policy, self.decisions, self.steps
        if step and policy.memory:
            ended = steps.terminated[step - 1] | steps.truncated[step - 1]
            decisions.starts[step] = ended | ~steps.active[step - 1]
        masks = None
        if given_masks is not None or policy.mask_leaves:
            masks = policy.masks([leaf[step] for leaf in decisions.observations], given_masks)
        if masks is not None:
            decisions.allow_masks(policy.actions.shape)
        if decisions.masks is not None:
            decisions.masks[step] = True if masks is None else masks
        self.actor.act(step)
        if not np.isfinite(decisions.log_probs[step].sum()):
            self._explain(slice(step + 1))
        # An env may keep its action.
        return policy.nested([each.copy() for each in self.actor.actions])

    def _explain(self, steps: slice) -> None:
        for leaf in self.decisions.observations:
            check_finite("observation", leaf[steps], self._agents)
        raise FloatingPointError("The policy's outputs are not finite. Lower `learning_rate`.")

    def experience(self, endings: Sequence[np.ndarray]) -> Experience:
        """`endings` are their steps, rows, returns and lengths, and the final observations."""
        steps, decisions = self.steps, self.decisions
        check_finite("reward", steps.rewards, self._agents)
        for leaf in decisions.observations:
            check_finite("observation", leaf, self._agents)
        if not np.isfinite(decisions.log_probs.sum()):
            self._explain(slice(None))
        final_steps, rows, returns, lengths, *finals = endings
        final_values = np.zeros(steps.rewards.shape, np.float32)
        if len(cut := np.flatnonzero(~steps.terminated[final_steps, rows])):
            # Repeated up to whole steps' rows, since a policy sets itself up anew for each size.
            cut = np.resize(cut, len(cut) + -len(cut) % steps.rewards.shape[1])
            memory = decisions.memory[final_steps[cut] + 1, rows[cut]]
            columns = [leaf[cut] for leaf in _numeric(finals)]
            values = self.policy.decide(columns, None, memory, False, None)[1]
            final_values[final_steps[cut], rows[cut]] = values
        transitions = Transitions(steps.rewards, steps.terminated, steps.truncated, steps.active)
        return Experience(decisions, transitions, final_values, Endings(rows, returns, lengths))


class Collector:
    """For envs that have just been reset. `first_env` is their place in a larger batch."""

    def __init__(
        self,
        connector: ManualConnector,
        horizon: int,
        policies: Policies,
        threads: Threads = ALONE,
        first_env: int = 0,
    ) -> None:
        self.connector, self._threads, self._first_env = connector, threads, first_env
        self._rollout, self._own = Rollout(connector, horizon), OwnTotals(connector)
        groups = self._rollout.groups
        self._players = {name: _Player(policies[name], groups[name], threads) for name in groups}
        self._compiled: CompiledRollout | None = None
        self._last_infos: Info | None = None

    def collect(self, policies: Policies, keys: Keys) -> Collected:
        """Each group's draws come from its key."""
        for name, player in self._players.items():
            player.go_on(policies[name])
        if compiled_rollout.can_play(self.connector, player.policy):
            return self._in_one_kernel(name, keys[name])
        return self._step_by_step(keys)

    def _row_offset(self, player: _Player) -> int:
        return self._first_env * len(player.steps.group.agents)

    def _in_one_kernel(self, name: str, key: int) -> Collected:
        player, sums = self._players[name], InfoSums()
        policy, steps = player.policy, player.steps
        if self._compiled is None:
            self._compiled = CompiledRollout(self.connector, policy, steps, player.decisions)
        played, self._last_infos = self._compiled, None
        played.play(policy, key, self._row_offset(player), self._threads)
        if played.infos:
            done = steps.terminated | steps.truncated
            self._sum_infos(
                sums, played.infos, played.final_infos, steps.active, done, played.completed
            )
        return Collected({name: player.experience(played.endings())}, sums)

    def _sum_infos(
        self,
        sums: InfoSums,
        infos: Info,
        final_infos: Info,
        active: np.ndarray,
        done: np.ndarray,
        completed: np.ndarray,
    ) -> None:
        """A same-step reset puts its own infos in place of those of a world's last step."""
        if self.connector.backend.buffers.mode == episodes.SAME_STEP:
            sums.add(final_infos, done & completed, done)
            active = active & ~completed
        sums.add(infos, active, done)

    def _step_by_step(self, keys: Keys) -> Collected:
        connector, rollout, players = self.connector, self._rollout, self._players
        definition, sums, reports = connector.training_definition, InfoSums(), []
        for name, player in players.items():
            player.actor.use(player.policy.network, keys[name], self._row_offset(player))
        has_infos = connector.backend.infos.can_be_any
        infos = connector.training_state.infos if self._last_infos is None else self._last_infos

        def decide(step: int) -> object:
            masks = info_masks(definition, infos)
            actions = {name: each.decide(step, masks.get(name)) for name, each in players.items()}
            return actions if len(actions) > 1 else actions.popitem()[1]

        for step, _ in enumerate(rollout):
            state = rollout.step(decide(step))
            if not has_infos:
                continue
            infos, done = state.infos, state.terminated | state.truncated
            final_infos = state.final_infos if done.any() else {}
            if infos or final_infos:
                completed = np.zeros((definition.num_envs, definition.num_agents), np.bool_)
                completed[state.completed_ids] = True
                self._sum_infos(sums, infos, final_infos, state.active, done, completed.ravel())
                reports += self._own.read(infos, final_infos) if done.any() else []
            if state is not connector.training_state:  # The rollout has reset the finished envs.
                infos = masks_after_reset(infos, connector.training_state.infos)
        decide(rollout.horizon)
        self._last_infos = infos
        return Collected({n: self._experience(each, reports) for n, each in players.items()}, sums)

    def _experience(self, player: _Player, reports: list[tuple[int, float, int]]) -> Experience:
        steps = player.steps
        totals = steps.episode_returns, steps.episode_lengths
        found = player.experience(
            [steps.final_steps, steps.final_rows, *totals, *steps.final_leaves]
        )
        if not self._own.reported:
            return found
        definition = self.connector.training_definition
        own_rows = np.arange(definition.num_rows)[rows_of(definition, steps.group)]
        rows, returns, lengths = np.array(reports).reshape(-1, 3).T
        is_own = np.isin(rows, own_rows)
        endings = Endings(np.searchsorted(own_rows, rows[is_own]), returns[is_own], lengths[is_own])
        return found._replace(endings=endings)


@dataclasses.dataclass
class RemoteRollout:
    """What an actor runs, so that the network is crossed once a rollout and not once a step.

    Attributes:
        run: Tells one call of `ppo` from the next, which has reset the envs.
    """

    policies: Policies
    keys: Keys
    horizon: int
    run: object

    def __call__(self, share: Share) -> Collected:
        collector = share.kept.get("collector")
        if not isinstance(collector, Collector) or share.kept["run"] != self.run:
            connector = ManualConnector(share.backend, episodes.MODES[share.backend.buffers.mode])
            collector = Collector(
                connector, self.horizon, self.policies, ALONE, share.env_ids.start
            )
            share.kept.update(collector=collector, run=self.run)
        collector.connector.resume()  # The trainer's own connector has reset these envs.
        return collector.collect(self.policies, self.keys)


def collect_remotely(
    connector: ManualConnector, horizon: int, run: object, policies: Policies, keys: Keys
) -> Collected:
    request = RemoteRollout(policies, keys, horizon, run)
    shares = connector.run_on_shares(request)
    # An actor that was restarted has lost its rollout, and plays another with the rest.
    while any(share is None for share in shares):
        again = connector.run_on_shares(request)
        shares = [new or old for new, old in zip(again, shares, strict=True)]
    return joined([share for share in shares if share is not None])
