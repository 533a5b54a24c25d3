import contextlib
import datetime
import ipaddress
import json
import struct
import subprocess
import sys
import threading
import time
from functools import partial

import grpc
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from gymnasium import spaces
from toys import MODES, Counter, Fragile, GymCounter, Relay, Scripted, Unlike, zeros

import vecconn
from vecconn.schola.schema import messages

CODES = grpc.StatusCode


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(*arguments, **keywords):
            server, stop = (
                stack.enter_context(vecconn.make_server(*arguments, port=0, **keywords)),
                threading.Event(),
            )
            thread = threading.Thread(target=server.serve, args=(stop,))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            return server

        yield start


class Raw:
    """A client that sends bytes."""

    def __init__(self, server):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(
            server.transport.address.removeprefix("schola://"), options
        )
        self.close = self.channel.close

    def call(self, method, data=b""):
        return self.channel.unary_unary(f"/Schola.GymService/{method}")(data, timeout=20)

    def refused(self, method, data=b""):
        with pytest.raises(grpc.RpcError) as caught:
            self.call(method, data)
        return caught.value.code(), caught.value.details()


def field(number, *parts):
    """A length-delimited protobuf field, written by hand as a check on the schema."""
    data = b"".join(parts)
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def step(*points, name=b"SingleAgent"):
    return field(2, *(field(1, field(1, field(1, name), field(2, point))) for point in points))


def discrete(value):
    return field(2, bytes([8, value]) if value else b"")


RESET, CLOSED = field(1), bytes([24, 2])


def test_the_wire_format_by_hand(serve, closing):
    server = serve(GymCounter, length=1)
    client = closing(Raw(server))
    assert client.call("StartGymConnector") == client.call("StartGymConnector") == b""
    box = field(1, field(1, b"\x15" + struct.pack("<f", 1000)), field(2, b"\x01"))
    agent = field(1, box), field(2, field(2, b"\x08\x02"))
    assert client.call("RequestTrainingDefinition") == field(
        1, field(1, field(1, b"SingleAgent"), field(2, *agent))
    )
    # Env 0 gets seed -2 and an option.
    settings = b"\x08\xfe" + b"\xff" * 8 + b"\x01" + field(2, field(1, b"length"), field(2, b"2"))
    client.call(
        "UpdateState",
        field(1, field(1, b"\x08\x00", field(2, settings))),
    )
    assert server.environments[0].np_random_seed == 2**32 - 2

    def state(t, info_field, *flags):
        point = field(1, field(1, field(1, struct.pack("<f", t)), field(3, b"\x01")))
        info = field(info_field, field(1, b"t"), field(2, str(t).encode()))
        return field(1, field(1, b"SingleAgent"), field(2, point, *flags, info))

    reward = b"\x15" + struct.pack("<f", 1)
    for _ in range(2):  # The option lasts.
        assert client.call("UpdateState", step(discrete(0))) == field(
            1, field(1, state(1, 5, reward))
        )
        ending = field(1, field(1, state(2, 5, reward, b"\x18\x01"))) + field(
            2, field(1, b"\x08\x00", field(2, state(0, 4)))
        )
        assert client.call("UpdateState", step(discrete(1), name=b"single_agent")) == ending
    assert client.call("UpdateState", step(discrete(0)) + CLOSED) == b""
    assert server.environments[0].actions == 4


def random_actions(connector, seed):
    actions = {name: group.sample_actions(seed) for name, group in connector.groups.items()}
    return actions if len(actions) > 1 else actions.popitem()[1]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("env", "backend"),
    [
        ("CartPole-v1", None),
        ("Pendulum-v1", "sync"),
        ("Taxi-v4", None),
        ("vecconn/Snake-v0", None),
        ("vecconn/Tag-v0", None),
    ],
)
def test_two_servers_play_what_one_local_batch_plays(env, backend, mode, serve, closing):
    keywords = {"vectorization_mode": backend, "max_episode_steps": 14}
    addresses = ",".join(serve(env, size, **keywords).transport.address for size in (2, 3))
    remote = closing(vecconn.make_connector(addresses, autoreset_mode=mode))
    local = vecconn.make_connector(env, 5, autoreset_mode=mode, **keywords)
    np.testing.assert_array_equal(
        remote.reset(seed=2**31).observations, local.reset(seed=2**31).observations
    )
    for turn in range(35):
        actions = random_actions(local, turn)
        found, expected = remote.step(actions), local.step(actions)
        for name in (
            "observations",
            "next_observations",
            "rewards",
            "terminated",
            "truncated",
            "active",
            "alive",
            "completed_ids",
        ):
            np.testing.assert_allclose(
                getattr(found, name), getattr(expected, name), rtol=1e-6, err_msg=name
            )
        if env == "Taxi-v4" and mode != "Disabled":
            assert (
                json.loads(found.infos["action_mask"][4])
                == expected.infos["action_mask"][4].tolist()
            )
    with pytest.raises(vecconn.UnsupportedError, match="resets all"):
        remote.reset(env_ids=[0])


def test_nested_spaces_and_unlike_agents(serve, closing):
    space = spaces.Dict(
        a=spaces.MultiDiscrete([3, 70_000]),
        b=spaces.Dict(c=spaces.MultiBinary(2), d=spaces.Box(-9, 9, (2, 2), np.int16)),
    )
    value = {"a": [2, 69_999], "b": {"c": [0, 1], "d": [[-9, 0], [1, 2]]}}
    for info in ({}, {"slow path": 1}):
        server = serve(partial(Scripted, space, value, info, action_space=space))
        envs = closing(vecconn.make_vec(server.transport.address))
        assert envs.single_observation_space == envs.single_action_space == space
        envs.reset()
        observations = envs.step(envs.action_space.sample())[0]
        envs.step(observations)
        np.testing.assert_equal(server.environments[0].received[1], value)
    connector = closing(vecconn.make_connector(serve(Unlike, 2).transport.address))
    bits = connector.reset(seed=0).observations["guesser"]
    assert (
        connector.step({"guesser": bits, "pointer": [[0.5], [0]]}).groups["guesser"].rewards.all()
    )


def test_finished_agents_keep_their_flags_and_need_no_action(serve, closing):
    client = closing(Raw(serve(Relay)))
    client.call("StartGymConnector"), client.call("UpdateState", RESET)
    flags = []
    for names in ("ab", "ab", "b", "bc", "bc"):
        update = field(
            2,
            field(1, *(field(1, field(1, name.encode()), field(2, discrete(0))) for name in names)),
        )
        state = messages.State.FromString(client.call("UpdateState", update))
        agents = (
            messages.TrainingState.FromString(state.training_state)
            .environment_states[0]
            .agent_states
        )
        flags.append(
            "".join(name for name in "abc" if agents[name].terminated or agents[name].truncated)
        )
    assert flags == ["", "a", "a", "a", "abc"]
    assert state.initial_state


def test_bad_messages_move_no_env_and_the_server_lives_on(serve, closing):
    server = serve(GymCounter, 2, length=1000)
    client = closing(Raw(server))
    assert client.refused("UpdateState", RESET)[0] == CODES.FAILED_PRECONDITION
    assert client.refused("StartGymConnector", b"\x08\x09")[0] == CODES.INVALID_ARGUMENT
    client.call("StartGymConnector")
    good = step(discrete(1), discrete(1))
    assert client.refused("UpdateState", good)[0] == CODES.FAILED_PRECONDITION
    client.call("UpdateState", RESET)
    for data, reason in [
        (step(discrete(1)), "has 1 envs"),
        (step(discrete(1), discrete(2)), "env 1 is 2"),
        (step(discrete(1), field(1)), "needs a discrete_point"),
        (field(2, field(1), field(1)), "no action"),
        (field(1, field(1, b"\x08\x09", field(2))), "names env 9"),
        (b"", "neither"),
        (b"\xff", "pars"),
    ]:
        code, details = client.refused("UpdateState", data)
        assert (code, reason in details) == (CODES.INVALID_ARGUMENT, True), details
    assert client.refused("UpdateState", bytes(100 * 2**20 + 1))[0] == CODES.RESOURCE_EXHAUSTED
    assert [env.actions for env in server.environments] == [0, 0]

    generator, accepted = np.random.default_rng(0), 0
    for _ in range(400):
        data = bytearray(good[: generator.integers(len(good) - 3, len(good) + 1)])
        data[generator.integers(1, len(data))] = generator.integers(256)
        try:
            accepted += bool(client.call("UpdateState", bytes(data)))
        except grpc.RpcError as error:
            assert error.code() == CODES.INVALID_ARGUMENT  # noqa: PT017
    client.call("UpdateState", good)
    assert [env.actions for env in server.environments] == [accepted + 1] * 2


def test_one_trainer_after_another(serve, closing, python):
    server = serve(Fragile, timeout=1)
    address = server.transport.address
    with vecconn.make_vec(address) as first:
        first.reset()
        with pytest.raises(RuntimeError, match="Another trainer"):
            vecconn.make_vec(address)
        assert closing(Raw(server)).refused("UpdateState", CLOSED)[0] == CODES.FAILED_PRECONDITION
        server.environments[0].trouble = (lambda: 1 / 0,)
        with pytest.raises(RuntimeError, match=r"ZeroDivisionError.*env 0"):
            first.step([0])
        first.reset()
        assert first.step([0])[0][0, 0] == 1
    idle = closing(vecconn.make_vec(address, autoreset_mode="SameStep"))
    idle.reset()
    time.sleep(1.5)
    assert isinstance(server.last_error, TimeoutError)
    with pytest.raises(RuntimeError, match="timed out"):
        idle.step([0])
    server.timeout = 100
    python(f"import os, vecconn; (envs := vecconn.make_vec({address!r})).reset(); os._exit(0)")
    time.sleep(0.3)
    assert closing(vecconn.make_vec(address)).reset()[0][0, 0] == 0


def test_a_client_of_scholas_that_crashes_is_dropped_after_the_time_out(serve, closing):
    server = serve(GymCounter, timeout=1)
    crashing = Raw(server)
    crashing.call("StartGymConnector"), crashing.call("UpdateState", RESET), crashing.close()
    with pytest.raises(RuntimeError, match="silent for 1 s"):
        vecconn.make_vec(server.transport.address)
    time.sleep(1.5)
    assert closing(vecconn.make_vec(server.transport.address)).reset()[0][0, 0] == 0


@pytest.mark.parametrize(("env", "mode"), [(GymCounter, None), (Counter, "async"), (Counter, None)])
def test_a_trainers_options_do_not_reach_the_next(env, mode, serve):
    address, ends = serve(env, vectorization_mode=mode).transport.address, []
    with vecconn.make_vec(address) as envs, pytest.raises(RuntimeError, match="long"):
        envs.reset(options={"length": "long"})
    for options in ({"length": 1}, None):
        with vecconn.make_vec(address) as envs:
            envs.reset(options=options)
            ends.append(envs.step([0])[2][0])
    assert ends == [True, False]


def test_what_the_protocol_cannot_carry_is_refused(serve, closing):
    for space in (spaces.Tuple([spaces.Discrete(2)]), spaces.Discrete(2, start=1), spaces.Text(3)):
        with pytest.raises(ValueError, match="cannot carry"):
            vecconn.make_server(partial(Scripted, space), port=0)
    wide = spaces.Box(0, 2**40, (1,), np.int64)
    server = serve(partial(Scripted, wide, [2**24 + 1], action_space=wide))
    server.environments[0].reset = lambda **_: ([0], {})
    envs = closing(vecconn.make_vec(server.transport.address))
    envs.reset()
    with pytest.raises(ValueError, match=r"16777217.*float32"):
        envs.step([[2**24 + 1]])
    with pytest.raises(RuntimeError, match=r"16777217.*float32"):
        envs.step([[5]])
    with pytest.raises(OSError, match="port is in use"):
        vecconn.make_server(Counter, port=server.transport.port)


def test_the_command_serves_a_trainer_and_its_death_is_an_error(closing):
    command = [
        sys.executable,
        "-m",
        "vecconn",
        "serve",
        "CartPole-v1",
        "--num-envs",
        "8",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[5].rstrip(".")
            assert address.startswith("schola://127.0.0.1:")
            result = vecconn.train.ppo(address, horizon=16, total_steps=256)
            assert (result.settings.num_envs, result.is_from_schola) == (8, True)
            with pytest.raises(ValueError, match="server decides"):
                vecconn.make_vec(address, 3)
            envs = closing(vecconn.make_vec(address))
            envs.reset()
        finally:
            process.kill()
    with pytest.raises(ConnectionError, match="UNAVAILABLE"):
        envs.step(zeros(8))
    with pytest.raises(ConnectionError, match="Check that it is running"):
        vecconn.make_vec(address, vector_kwargs={"connect_timeout": 0.2})


def test_tls_needs_the_clients_certificate(serve, closing, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
    )
    files = {"certificate": tmp_path / "certificate.pem", "key": tmp_path / "key.pem"}
    pem = serialization.Encoding.PEM
    files["certificate"].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    files["key"].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    address = serve(Counter, **files, client_ca=files["certificate"]).transport.address
    trusting = {"server_ca": files["certificate"]}
    for settings in ({}, trusting):
        with pytest.raises(ConnectionError):
            vecconn.make_vec(address, vector_kwargs=settings | {"connect_timeout": 0.3})
    assert closing(vecconn.make_vec(address, vector_kwargs=files | trusting)).reset()[0][0, 0] == 0
