"""Schola's protocol and Ray, on this machine."""

import subprocess
import sys

import pytest
from contenders import draw_actions, factory_of, time_connector

import vecconn

# Parses each request and serialises a ready reply: protobuf and gRPC with no env behind them.
ECHO = """
import sys, grpc
from concurrent.futures import ThreadPoolExecutor
from vecconn.schola.schema import messages
reply = messages.State.FromString(bytes.fromhex(sys.stdin.readline()))
states = messages.TrainingState.FromString(reply.training_state)
initial = messages.InitialState.FromString(reply.initial_state)
def update(data, context):
    messages.Step.FromString(messages.StateUpdate.FromString(data).step)
    first, second = states.SerializeToString(), initial.SerializeToString()
    return messages.State(training_state=first, initial_state=second).SerializeToString()
handlers = {"UpdateState": grpc.unary_unary_rpc_method_handler(update)}
service = grpc.method_handlers_generic_handler("Schola.GymService", handlers)
server = grpc.server(ThreadPoolExecutor(8), [service])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
server.wait_for_termination()
"""


class Started(subprocess.Popen):
    def __init__(self, *arguments):
        super().__init__(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def close(self):
        self.kill()
        self.communicate()


@pytest.mark.cases([("CartPole-v1", 64)], ["vecconn", "protobuf and gRPC"])
def test_schola(race, env, size, contender):
    grpc = pytest.importorskip("grpc")
    from vecconn.schola.schema import messages

    server = race.keep(
        Started("-m", "vecconn", "serve", env, "--num-envs", str(size), "--port", "0")
    )
    connector = race.keep(vecconn.make_connector(server.stdout.readline().split()[5].rstrip(".")))
    if contender == "vecconn":
        time_connector(race, connector)
        return
    # The messages of a real step, with a typical number of resets.
    link, exchanged = connector.backend._connections[0], []
    exchange = link.exchange

    def recording(data):
        state = exchange(data)
        exchanged.append((data, state.SerializeToString()))
        return state

    link.exchange = recording
    connector.reset(seed=0)
    for actions in draw_actions(connector.training_definition.group.action_space, size)[:100]:
        connector.step(actions)
    request, reply = sorted(exchanged[1:], key=lambda pair: len(pair[1]))[50]
    echo = race.keep(Started("-c", ECHO))
    print(reply.hex(), file=echo.stdin)
    channel = race.keep(grpc.insecure_channel(f"127.0.0.1:{echo.stdout.readline().strip()}"))
    stub = channel.unary_unary("/Schola.GymService/UpdateState")

    def round_trip(step):
        state = messages.State.FromString(
            stub(messages.StateUpdate(step=step.SerializeToString()).SerializeToString(), 60)
        )
        messages.TrainingState.FromString(state.training_state)
        messages.InitialState.FromString(state.initial_state)

    race.steps(
        round_trip, [messages.Step.FromString(messages.StateUpdate.FromString(request).step)], size
    )


@pytest.mark.cases(
    [(env, 64) for env in ("Busy", "Busy100us", "Busy30us", "Busy10us")],
    ["vecconn ray", "2 processes", "serial"],
)
def test_ray(race, env, size, contender):
    pytest.importorskip("ray")
    mode = {"vecconn ray": "ray", "2 processes": "async", "serial": "sync"}[contender]
    time_connector(
        race,
        vecconn.make_connector(
            factory_of(env), size, mode, num_workers=None if mode == "sync" else 2
        ),
    )
