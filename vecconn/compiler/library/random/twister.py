"""The Mersenne twister, and `random.Random`, most of whose methods compile as Python has them."""

import math
import random
import types

import numpy as np

from vecconn.compiler.library.primitives import cast, machine, new_memory, refuse
from vecconn.compiler.library.random.bits import Source
from vecconn.compiler.library.random.streams import entropy
from vecconn.compiler.library.registry import (
    Memory,
    Value,
    implements,
    models,
    outlined,
    struct,
    unchecked,
)
from vecconn.compiler.library.sequences import as_index
from vecconn.core.seeding import HAS_NORMAL, KEY_WORDS, NORMAL, POSITION, TWISTER_WORDS

_SHIFT = 397
_TWIST, _UPPER, _LOWER = np.uint32(0x9908B0DF), np.uint32(0x80000000), np.uint32(0x7FFFFFFF)
_HALF = 2**32 - 1


def _twisted(word: Value, following: Value, far: Value) -> Value:
    mixed = word & _UPPER | following & _LOWER
    return far ^ mixed >> 1 ^ -(mixed & 1) & _TWIST


@outlined
@unchecked
def _twist(key: Memory) -> None:
    for at in range(KEY_WORDS - _SHIFT):
        key[at] = _twisted(key[at], key[at + 1], key[at + _SHIFT])
    for at in range(KEY_WORDS - _SHIFT, KEY_WORDS - 1):
        key[at] = _twisted(key[at], key[at + 1], key[at + _SHIFT - KEY_WORDS])
    key[KEY_WORDS - 1] = _twisted(key[KEY_WORDS - 1], key[0], key[_SHIFT - 1])


@outlined
@unchecked
def seed_by_word(key: Memory, seed: int) -> None:
    word = cast(seed, np.uint32)
    for at in range(KEY_WORDS):
        key[at] = word
        word = (word ^ word >> 30) * 1812433253 + cast(at + 1, np.uint32)
    key[POSITION] = KEY_WORDS
    key[HAS_NORMAL] = key[NORMAL] = key[NORMAL + 1] = 0


@unchecked
def _stir(key: Memory, at: int, factor: int, added: int) -> int:
    """Returns the next position."""
    key[at] = (key[at] ^ (key[at - 1] ^ key[at - 1] >> 30) * factor) + cast(added, np.uint32)
    if at + 1 < KEY_WORDS:
        return at + 1
    key[0] = key[at]
    return 1


@outlined
@unchecked
def seed_by_words(key: Memory, seeds: Value) -> None:
    """`seeds` is an array with one axis."""
    seed_by_word(key, 19650218)
    at = 1
    for turn in range(max(KEY_WORDS, len(seeds))):
        which = turn % len(seeds)
        at = _stir(key, at, 1664525, int(seeds[which]) + which)
    for _ in range(KEY_WORDS - 1):
        at = _stir(key, at, 1566083941, -at)
    key[0] = _UPPER


def seed_by_integer(key: Memory, seed: int) -> None:
    """As Python seeds. The integer is not negative."""
    seed_by_words(key, np.array([seed & _HALF, seed >> 32])[: 1 + (seed > _HALF)])


def new_words() -> Memory:
    return new_memory(np.uint32, TWISTER_WORDS)


class Twister(Source):
    words: Memory

    @unchecked
    def next32(self) -> Value:
        """As 64 bits."""
        at = int(self.words[POSITION])
        if at >= KEY_WORDS:
            _twist(self.words)
            at = 0
        self.words[POSITION] = at + 1
        word = self.words[at]
        word ^= word >> 11
        word ^= word << 7 & 0x9D2C5680
        word ^= word << 15 & 0xEFC60000
        return cast(word ^ word >> 18, np.uint64)

    def next64(self) -> Value:
        return self.next32() << 32 | self.next32()

    def fraction(self) -> float:
        high = self.next32() >> 5
        return cast(cast(high << 26 | self.next32() >> 6, int), float) * 2.0**-53

    def keep_normal(self, normal: float) -> None:
        bits = machine(np.uint64, "bitcast", normal)
        self.words[HAS_NORMAL], self.words[NORMAL], self.words[NORMAL + 1] = 1, bits, bits >> 32

    def kept_normal(self) -> float:
        low, high = cast(self.words[NORMAL], np.uint64), cast(self.words[NORMAL + 1], np.uint64)
        self.words[HAS_NORMAL] = self.words[NORMAL] = self.words[NORMAL + 1] = 0
        return machine(float, "bitcast", high << 32 | low)


@models(random.Random)
@struct()
class Random(Twister):
    words: Memory

    def seed(self, a: Value = None) -> None:
        if isinstance(a, (float, str)):
            refuse("only an integer compiles as a seed.", "Convert it first.")
        if a is not None and not isinstance(a, int):
            raise TypeError("The only supported seed types are: None, int, float, str, bytes")
        seed_by_integer(self.words, entropy() if a is None else abs(int(a)))

    def random(self) -> float:
        return self.fraction()

    def getrandbits(self, k: Value) -> int:
        count = as_index(k)
        if count < 0:
            raise ValueError("number of bits must be non-negative")
        if count > 64:
            raise OverflowError("An integer needs more than the 64 bits that compiled code has")
        if count <= 32:
            return cast(self.next32() >> cast(32 - count, np.uint64), int) if count else 0
        return int(self.next32() | self.next32() >> cast(64 - count, np.uint64) << 32)

    def gauss(self, mu: Value = 0.0, sigma: Value = 1.0) -> Value:
        if self.words[HAS_NORMAL]:
            return mu + self.kept_normal() * sigma
        angle = self.fraction() * math.tau
        radius = math.sqrt(-2.0 * math.log(1.0 - self.fraction()))
        self.keep_normal(math.sin(angle) * radius)
        return mu + math.cos(angle) * radius * sigma


for _name, _method in vars(random.Random).items():
    _is_draw = not (_name.startswith("__") or _name.endswith("state"))
    if _is_draw and isinstance(_method, types.FunctionType) and not hasattr(Random, _name):
        setattr(Random, _name, _method)


@implements(random.Random)
def new_random(x: Value = None) -> Random:
    made = Random(new_words())
    made.seed(x)
    return made
