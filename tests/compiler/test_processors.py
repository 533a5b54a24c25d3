"""Kernels that are built for other processors, and never run."""

import llvmlite.binding as llvm
import pytest

from vecconn import envs
from vecconn.compiler.build import build_kernel
from vecconn.compiler.launcher.plan import NativePlan, Variation
from vecconn.compiler.native import machine

TWINS = [envs.CartPole, envs.Pendulum, envs.Acrobot, envs.MountainCar, envs.MountainCarContinuous]


@pytest.fixture(params=[("apple-m1", ""), ("generic", ""), ("neoverse-v2", "+sve,+sve2")])
def arm(request, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(machine, "processor", lambda: ("aarch64-linux-gnu", *request.param))


def obstacle_of(cls):
    return build_kernel(NativePlan(cls()), Variation())[0].obstacle


@pytest.mark.parametrize("twin", TWINS)
def test_the_continuous_twins_are_simd_on_arm(twin, arm):
    assert obstacle_of(twin) == ""


def test_a_step_that_is_not_simd_there_says_why(arm):
    assert "draws random numbers" in obstacle_of(envs.Blackjack)
