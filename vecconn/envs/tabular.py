from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Common, Twin

PROBABILITY = spaces.Box(0, 1, (), np.float64)
THRESHOLD, CHANCE, TARGET, REWARD, ENDS = range(5)


class Tabular(Twin):
    """Any env with a transition table, read from Gymnasium's `P` for the keywords given."""

    s: int
    lastaction: int

    def __init__(self, **keywords: Any) -> None:
        super().__init__()
        self.keywords = keywords
        self._model = Common[Any](load_env_creator(self.original)(**keywords))

    @property
    def model(self) -> Any:
        return self._model.value

    @classmethod
    def honours(cls, keywords: dict[str, Any]) -> bool:
        return True  # They all go to the original, whose table this is.

    def initialize(self) -> InteractionDefinition:
        model = self.model
        choices = [outcomes for row in model.P.values() for outcomes in row.values()]
        self.most_outcomes = max(map(len, choices))
        # Outcomes that do not exist have a threshold that no draw reaches.
        table = np.full((len(choices), self.most_outcomes, 5), 2.0)
        for entry, outcomes in zip(table, choices, strict=True):
            entry[: len(outcomes), CHANCE:] = outcomes
            entry[: len(outcomes) - 1, THRESHOLD] = np.cumsum(entry[: len(outcomes) - 1, CHANCE])
        self.table = table.reshape(len(model.P), -1, *table.shape[1:])
        self.starts = np.flatnonzero(model.initial_state_distrib)
        self.start_thresholds = np.cumsum(model.initial_state_distrib)[self.starts[:-1]]
        return InteractionDefinition(model.observation_space, model.action_space, self.infos())

    def infos(self) -> dict[str, spaces.Space[Any]]:
        return {"prob": PROBABILITY}

    def reset(self, out: Any) -> None:
        draw, low, high = self.np_random.random(), 0, len(self.start_thresholds)
        while low < high:
            middle = (low + high) >> 1
            if self.start_thresholds[middle] <= draw:
                low = middle + 1
            else:
                high = middle
        self.s, self.lastaction = self.starts[low], -1
        self.observe(1.0, out)

    def step(self, action: int, out: Any) -> None:
        outcomes, draw, index = self.table[self.s, action], self.np_random.random(), 0
        for earlier in range(self.most_outcomes - 1):
            index += outcomes[earlier, THRESHOLD] <= draw
        outcome = outcomes[index]
        self.s, self.lastaction = int(outcome[TARGET]), action
        out.reward, out.terminated = outcome[REWARD], outcome[ENDS] != 0
        self.observe(outcome[CHANCE], out)

    def observe(self, chance: float, out: Any) -> None:
        out.observation = self.s
        out.info["prob"] = chance

    def original_keywords(self) -> dict[str, Any]:
        return self.keywords

    def original_state(self) -> dict[str, Any]:
        return {"s": self.s, "lastaction": None if self.lastaction < 0 else self.lastaction}


class FrozenLake(Tabular):
    """Cross slippery ice to the goal without falling through. Takes any map as `desc`."""

    original = "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv"
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}

    @classmethod
    def honours(cls, keywords: dict[str, Any]) -> bool:
        # With no map named, each env would draw a map of its own.
        return keywords.get("desc") is not None or keywords.get("map_name", "") is not None


class CliffWalking(Tabular):
    """Walk along a cliff to the goal. Each step costs 1 and a fall 100."""

    original = "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv"
    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}


class Taxi(Tabular):
    """Fetch a passenger and set them down at their destination (Dietterich, 2000)."""

    original = "gymnasium.envs.toy_text.taxi:TaxiEnv"
    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}

    # The way the taxi last moved, which the picture shows.
    taxi_orientation: int

    @classmethod
    def honours(cls, keywords: dict[str, Any]) -> bool:
        return not keywords.get("fickle_passenger")

    def initialize(self) -> InteractionDefinition:
        self.masks = np.array([self.model.action_mask(state) for state in self.model.P])
        return super().initialize()

    def infos(self) -> dict[str, spaces.Space[Any]]:
        return super().infos() | {"action_mask": spaces.MultiBinary(6)}

    def observe(self, chance: float, out: Any) -> None:
        super().observe(chance, out)
        out.info["action_mask"] = self.masks[self.s]
        if self.lastaction < 4:
            self.taxi_orientation = max(self.lastaction, 0)

    def original_state(self) -> dict[str, Any]:
        return super().original_state() | {"taxi_orientation": self.taxi_orientation}
