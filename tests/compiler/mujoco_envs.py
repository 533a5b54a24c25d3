"""MuJoCo envs as users write them, around `arm.xml`."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box

XML = Path(__file__).with_name("arm.xml")


class Arm(MujocoEnv):
    metadata = {"render_modes": ["human", "rgb_array", "depth_array", "rgbd_tuple"]}

    def __init__(self, xml=XML, **keywords):
        super().__init__(str(xml), 2, Box(-np.inf, np.inf, (20,), np.float64), **keywords)
        self.steps = 0

    def observe(self):
        return np.concatenate([self.state_vector(), self.data.site("hand").xpos])

    def reset_model(self):
        self.steps = 0
        self.set_state(
            self.init_qpos, self.init_qvel + self.np_random.normal(0, 0.3, self.model.nv)
        )
        return self.observe()

    def step(self, action):
        info = self.before(self.model, self.data)
        self.do_simulation(action, self.frame_skip)
        self.steps += 1
        distance = np.linalg.norm(self.data.site("hand").xpos - self.get_body_com("goal"))
        return self.observe(), -distance, False, self.steps == 12, info

    def before(self, model, data):
        return {"contacts": data.ncon, "force": data.efc_force.sum()}

    def set_mass(self, mass):
        self.model.body("lower").mass = mass

    def mass(self):
        return self.model.body_mass[2]


def probing(function):
    """An arm whose info is what a function of the model, the data and the env gives."""
    return type("Probe", (Arm,), {"before": lambda env, m, d: dict(enumerate(function(m, d, env)))})


class Randomised(Arm):
    def reset_model(self):
        self.model.body_mass[1:3] *= self.np_random.uniform(0.8, 1.25, 2)
        self.model.opt.gravity[2] = self.np_random.uniform(-12, -8)
        self.model.opt.timestep = 0.005 * self.np_random.integers(1, 3)
        mujoco.mj_setConst(self.model, self.data)
        return super().reset_model()


class Rebuilt(Arm):
    """Its reset cannot compile."""

    def reset_model(self):
        damping = f'damping="{self.np_random.random():.2f}"'
        self.model = mujoco.MjModel.from_xml_string(
            XML.read_text().replace('damping=".1"', damping)
        )
        self.data = mujoco.MjData(self.model)
        return super().reset_model()


class Bare(gymnasium.Env):
    """With no `MujocoEnv`, views that it keeps, and a second data for looking ahead."""

    observation_space, action_space = Box(-np.inf, np.inf, (9,), np.float64), Box(-1, 1, (2,))

    def __init__(self, model=None):
        self.m = model or mujoco.MjModel.from_xml_path(str(XML))
        self.d, self.ahead = mujoco.MjData(self.m), mujoco.MjData(self.m)
        self.angles, self.controls = self.d.qpos[:2], self.d.ctrl
        self.gears, self.gravity = self.m.actuator_gear[:, 0], self.m.opt.gravity
        self.options = self.m.opt
        self.hand, self.links = self.d.site("hand"), [self.d.body(n) for n in ("upper", "lower")]

    def observe(self):
        heights = [link.xipos[2] for link in self.links]
        return np.concatenate([self.angles, self.hand.xpos, heights, self.ahead.qpos[:2]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetDataKeyframe(self.m, self.d, self.m.key("bent").id)
        self.angles[:] += self.np_random.uniform(-0.1, 0.1, 2)
        mujoco.mj_forward(self.m, self.d)
        return self.observe(), {}

    def step(self, action):
        self.controls[:] = action / self.gears
        mujoco.mj_step1(self.m, self.d)
        mujoco.mj_step2(self.m, self.d)
        mujoco.mj_copyData(self.ahead, self.m, self.d)
        mujoco.mj_step(self.m, self.ahead, 3)
        return self.observe(), self.gravity[2] * self.options.timestep, self.d.time > 0.1, False, {}

    def turn(self, angle):
        self.angles[0] = angle
        self.gravity[2], self.options.timestep = angle, 0.02
