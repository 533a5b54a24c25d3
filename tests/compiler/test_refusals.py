"""What does not compile is refused with the user's line, their own words and a way round."""

import numpy as np
import pytest
from judge import Bench, define

import vecconn


def refusals_of(*lines, **attributes):
    source = "def step(self, action, out):\n" + "".join(f"    {line}\n" for line in lines)
    cls = type("Case", (Bench,), {"step": define(source)["step"], **attributes})
    with pytest.raises(vecconn.CompileError) as caught:
        vecconn.make_vec(cls)
    assert caught.value.__cause__ is None
    return caught.value


@pytest.mark.parametrize(
    ("line", "words", "hint"),
    [
        ("out.reward = self.wich", "`self.wich`", "Did you mean `which`"),
        ("out.reward = missing + 1", "`missing`", "Define or import it"),
        ("out.reward = np.sine(self.x)", "`np.sine`", "Did you mean"),
        ("out.rewrad = 1", "`out.rewrad`", "Did you mean 'reward'"),
        ("out.info['speed'] = 1", "`out.info['speed']`", "info_space"),
        ("out.reward = np.random.rand()", "`np.random.rand()`", "self.np_random"),
        ("import random; random.random()", "`random.random()`", "self.np_random"),
        ("import random; random.randint(1, 2)", "`random.randint(1, 2)`", "self.np_random"),
        ("out.reward = len(open('file').read())", "`open('file')`", "`__init__`"),
        ("np.fft.fft(TABLE)", "`np.fft.fft(TABLE)`", "loops"),
        ("TABLE[0, 0] = 1", "`TABLE`, which all envs share", "a copy of its own"),
        ("STEPS.append(1)", "`STEPS`, which all envs share", "a copy of its own"),
        ("self.mine = STEPS; self.mine.pop()", "`STEPS`, which all", "a copy of its own"),
        ("NAMESPACE.depth += 1", "`NAMESPACE`, which all envs share", "a copy of its own"),
        ("global LONG; LONG = 1", "an assignment to a global", "an attribute of the env"),
        ("type(self).total = 1", "`type(self).total`", "an attribute of the env"),
        ("for word in WORDS: self.n += len(word)", "the order of a set", "sorted"),
        ("np.zeros(2, complex)", "no arrays of complex128", "float32"),
        ("np.array(['a', str(self.n)])", "no arrays of str", "in a list"),
        ("np.sqrt(np.int8(self.n))", "float16", "float32"),
        ("np.zeros((2, 2)).sum(self.n)", "the axis must be known", "constant"),
        ("np.sum(TABLE, where=True)", "called with `where`", "'sync'"),
        ("getattr(self, str(self.n))", "name must be known", "constant"),
        ("[].sort(self.n, self.k)", "so many arguments", "'sync'"),
        ("(1).to_bytes", "`to_bytes` of a int", "'sync'"),
        ("class Inner: pass", "a class definition", "'sync'"),
    ],
)
def test_a_refusal_has_the_line_the_words_and_a_way_round(line, words, hint):
    text = str(refusals_of(line))
    cause, place, source, way_round = text.splitlines()
    assert words in cause
    assert place.endswith(", line 2")
    assert source.strip() == line
    assert hint in way_round


def test_one_compile_reports_every_refusal():
    error = refusals_of(
        "first = open('file')",
        "if first.size > self.n: TABLE[0] = first",
        "for _ in range(self.n): out.rewrad = 1",
        "self.helper(first)",
        helper=define("def helper(self, value):\n    return np.random.rand() + value")["helper"],
    )
    found = sorted(each.place.construct() for each in error.refusals)
    assert found == ["np.random.rand()", "open('file')", "out.rewrad"]
    assert str(error).startswith("3 things do not compile.")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("return 0, 1.0, False, False, {}", "writes its results into `out`"),
        ("self.kept = iter([self.n])", "`self.kept` holds an inner function, an iterator"),
        ("self.kept = lambda: action", "`self.kept` holds an inner function"),
    ],
)
def test_what_an_env_as_a_whole_cannot_do(line, message):
    assert message in str(refusals_of(line))


def test_a_step_that_returns_a_tuple_is_an_error_in_plain_python_too():
    cls = type("Case", (Bench,), {"step": lambda self, action, out: (0, 1.0, False, False, {})})
    envs = vecconn.make_vec(cls, 1, "sync")
    envs.reset()
    with pytest.raises(TypeError, match="writes its results into `out`"):
        envs.step([0])


def test_an_argument_that_all_envs_share_cannot_be_written():
    class Writes(Bench):
        def __init__(self, cells):
            self.cells = cells

        def step(self, action, out):
            self.cells[0] += 1

    with pytest.raises(vecconn.CompileError, match="an argument of the env"):
        vecconn.make_vec(Writes, 2, cells=[0])


def test_a_generator_that_is_made_once_needs_a_seed():
    class Draws(Bench):
        def __init__(self, seed=None):
            self.rng = np.random.default_rng(seed)

        def step(self, action, out):
            out.reward = self.rng.random()

    with pytest.raises(vecconn.CompileError, match="a generator with no seed"):
        vecconn.make_vec(Draws, 2)
    envs = vecconn.make_vec(Draws, 2, seed=5)
    envs.reset()
    assert envs.step([0, 0])[1].tolist() == [np.random.default_rng(5).random()] * 2


def test_an_error_that_passes_through_finally_keeps_its_line():
    source = (
        "def step(self, action, out):\n"
        "    try:\n"
        "        assert self.n > 99, 'too few'\n"
        "    finally:\n"
        "        self.n = 0\n"
    )
    envs = vecconn.make_vec(type("Case", (Bench,), {"step": define(source)["step"]}))
    envs.reset(seed=0)
    with pytest.raises(AssertionError, match="line 3"):
        envs.step(envs.action_space.sample())
