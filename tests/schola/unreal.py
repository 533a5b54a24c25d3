"""A server that behaves as the source of Schola's Unreal plugin says, since no test can run it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from vecconn.schola import points, schema
from vecconn.schola.schema import messages

SAME_STEP, NEXT_STEP = 0, 1


def entry(value, reward=0.0, ends=False, shape=()):
    state = messages.AgentState(reward=reward, terminated=int(ends))
    state.observations.box_point.values[:] = value
    state.observations.box_point.shape[:] = shape
    return state


def is_over(state):
    return state.terminated or state.truncated


class Unreal:
    """Serves levels, each with `agents`, `reset()` and `step(actions)`, which give entries.

    It keeps each agent's last entry until a full reset, and holds a finished agent's entry still
    only for as long as that agent gets no action.
    """

    def __init__(self, levels, timeout=30.0):
        self.levels, self.timeout, self.stopped = levels, timeout, threading.Event()
        methods = {schema.START: self.start, schema.DEFINE: self.define, schema.UPDATE: self.update}
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()
        }
        service = grpc.method_handlers_generic_handler(schema.SERVICE, handlers)
        self.server = grpc.server(ThreadPoolExecutor(4), [service])
        self.address = f"schola://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def close(self):
        self.stopped.set()
        self.server.stop(0).wait()

    def start(self, data, _):
        self.mode = messages.GymConnectorStartRequest.FromString(data).autoreset_type
        self.heard = time.monotonic()
        return b""

    def define(self, data, _):
        definition = messages.TrainingDefinition()
        for level in self.levels:
            agents = definition.environment_definitions.add().agent_definitions
            for name, agent in level.agents.items():
                points.write_space(agents[name].obs_space, agent.observation_space)
                points.write_space(agents[name].action_space, agent.action_space)
                agents[name].agent_type = agent.agent_type
        return definition.SerializeToString()

    def update(self, data, _):
        if time.monotonic() - self.heard > self.timeout:
            self.stopped.wait()
        update, reply = messages.StateUpdate.FromString(data), messages.State()
        initial = messages.InitialState()
        if update.HasField("reset"):
            self.entries, self.completed = [{} for _ in self.levels], set()
            for env in range(len(self.levels)):
                self.begin(env, initial)
        elif update.HasField("step"):
            state = messages.TrainingState()
            for env, step in enumerate(messages.Step.FromString(update.step).environments):
                self.step(env, step.updates, initial)
                written = state.environment_states.add().agent_states
                for name, each in self.entries[env].items():
                    written[name].CopyFrom(each)
            reply.training_state = state.SerializeToString()
        reply.initial_state = initial.SerializeToString()
        self.heard = time.monotonic()
        return reply.SerializeToString()

    def begin(self, env, initial):
        for name, each in self.levels[env].reset().items():
            initial.environment_states[env].agent_states[name].observations.CopyFrom(
                each.observations
            )

    def step(self, env, actions, initial):
        entries, level = self.entries[env], self.levels[env]
        if env in self.completed:
            if self.mode == NEXT_STEP:
                entries |= level.reset()
                self.completed.remove(env)
            return
        held = {
            name: each for name, each in entries.items() if is_over(each) and name not in actions
        }
        entries |= level.step({n: each.discrete_point.value for n, each in actions.items()}) | held
        if all(map(is_over, entries.values())):
            self.begin(env, initial) if self.mode == SAME_STEP else self.completed.add(env)
