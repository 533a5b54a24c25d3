import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import MODES, Counter, Relay, zeros

import vecconn


def fill(rollout):
    for _ in rollout:
        rollout.step(zeros(rollout.rewards.shape[1]) + 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backend", ["sync", "async", "compiled"])
def test_a_rollout_holds_the_steps_and_their_endings(backend, mode, closing):
    connector = closing(
        vecconn.make_connector(Counter, 2, backend, length=[3, 100], autoreset_mode=mode)
    )
    rollout, seen = vecconn.Rollout(connector, 5), []
    view = rollout.observations  # Taken once, as `torch.from_numpy` would.
    connector.reset()
    for _ in range(2):
        fill(rollout)
        seen += view[:, 0, 0].tolist()
    assert seen == (([0, 1, 2] + [3] * (mode == "NextStep")) * 4)[:10]
    assert rollout.all_observations[:, 1, 0].tolist() == [5, 6, 7, 8, 9, 10]
    assert rollout.final_steps.tolist() == ([1] if mode == "NextStep" else [0, 3])
    assert set(rollout.final_observations[:, 0]) == set(rollout.episode_returns) == {3}
    assert rollout.actions.all()
    assert np.shares_memory(connector.training_state.observations, rollout.all_observations) == (
        backend != "async"
    )
    connector.step(zeros(2)), connector.step(zeros(2))
    assert rollout.all_observations[:, 1, 0].tolist() == [5, 6, 7, 8, 9, 10]


@given(
    st.sampled_from(MODES),
    st.sampled_from([Counter, Relay]),
    st.integers(1, 12),
    st.integers(2, 6),
    st.integers(0, 99),
)
def test_advantages_equal_a_plain_reference(mode, env, horizon, limit, seed):
    options = {"length": [2, 4, 9]} if env is Counter else {}
    connector = vecconn.make_connector(
        env, 3, autoreset_mode=mode, max_episode_steps=limit, **options
    )
    connector.reset()
    fill(rollout := vecconn.Rollout(connector, horizon))
    generator, rows = np.random.default_rng(seed), rollout.rewards.shape[1]
    values, finals = (
        generator.normal(size=(horizon + 1, rows)),
        generator.normal(size=len(rollout.final_rows)),
    )
    final = dict(
        zip(zip(rollout.final_steps, rollout.final_rows, strict=True), finals, strict=True)
    )

    def reference(step, row):
        if step == horizon or not rollout.active[step, row]:
            return 0.0
        error = rollout.rewards[step, row] - values[step, row]
        if (step, row) in final:
            return error + 0.9 * final[step, row] * (not rollout.terminated[step, row])
        return error + 0.9 * (values[step + 1, row] + 0.8 * reference(step + 1, row))

    advantages, returns = rollout.advantages(values, finals, 0.9, 0.8)
    np.testing.assert_allclose(
        advantages, [[reference(t, row) for row in range(rows)] for t in range(horizon)], atol=1e-5
    )
    np.testing.assert_allclose(returns, advantages + values[:-1], atol=1e-5)
    with pytest.raises(ValueError, match="`values` has shape"):
        rollout.advantages(values[:-1], finals)
