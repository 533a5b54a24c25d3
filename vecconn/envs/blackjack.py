from typing import Any

from gymnasium import spaces

from vecconn.core.definition import InteractionDefinition
from vecconn.envs.twin import Twin


def best(points: int, has_ace: bool) -> int:
    """A hand's value, with one ace as 11 if that does not bust it."""
    return points + 10 if has_ace and points <= 11 else points


class Blackjack(Twin):
    """Blackjack from an endless deck. Action 0 sticks and 1 hits.

    With `natural`, a winning 21 on two cards pays 1.5. With `sab`, it pays 1 and beats every
    hand but the dealer's own natural, as in Sutton and Barto.
    """

    original = "gymnasium.envs.toy_text.blackjack:BlackjackEnv"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    untracked = ("player", "dealer")

    natural: bool = False
    sab: bool = False

    points: int
    has_ace: bool
    has_hit: bool
    shown: int
    hidden: int
    # These decide only the picture, but Gymnasium draws them from the same stream.
    suit: int
    face: int

    def initialize(self) -> InteractionDefinition:
        hand = spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)])
        return InteractionDefinition(hand, spaces.Discrete(2))

    def card(self) -> int:
        return min(int(self.np_random.integers(1, 14)), 10)

    def take_card(self) -> None:
        card = self.card()
        self.points += card
        self.has_ace |= card == 1

    def reset(self, out: Any) -> None:
        self.shown, self.hidden = self.card(), self.card()
        self.points, self.has_ace, self.has_hit = 0, False, False
        self.take_card()
        self.take_card()
        self.suit = self.np_random.integers(4)
        if self.shown == 10:
            self.face = self.np_random.integers(3)
        self.observe(out)

    def step(self, action: int, out: Any) -> None:
        if action == 1:
            self.take_card()
            self.has_hit = True
            out.terminated = self.points > 21
            out.reward = -1.0 if self.points > 21 else 0.0
        else:
            out.terminated = True
            out.reward = self.showdown()
        self.observe(out)

    def showdown(self) -> float:
        points, has_ace = self.shown + self.hidden, self.shown == 1 or self.hidden == 1
        dealer_natural = best(points, has_ace) == 21
        while best(points, has_ace) < 17:
            card = self.card()
            points += card
            has_ace |= card == 1
        dealer = 0 if points > 21 else best(points, has_ace)
        player = best(self.points, self.has_ace)
        if player == 21 and not self.has_hit:
            if self.sab and not dealer_natural:
                return 1.0
            if self.natural and not self.sab and dealer < 21:
                return 1.5
        return float(min(max(player - dealer, -1), 1))

    def observe(self, out: Any) -> None:
        value = best(self.points, self.has_ace)
        out.observation = value, self.shown, int(value != self.points)

    def original_state(self) -> dict[str, Any]:
        names = {1: "A", 10: "JQK"[self.face]}
        return {
            "player": [1, self.points - 1] if self.has_ace else [self.points],
            "dealer": [self.shown, self.hidden],
            "dealer_top_card_suit": "CDHS"[self.suit],
            "dealer_top_card_value_str": names.get(self.shown, str(self.shown)),
        }
