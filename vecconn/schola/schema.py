"""The messages of Schola 2.0 to 2.1, in a descriptor pool of their own.

Two liberties keep the wire format and speed things up. `State` and `StateUpdate` hold their parts
as bytes, so that a part can be written without building messages. Flags are integers.
"""

import types
from typing import Any

import numpy as np

from vecconn.core.system import require

grpc = require("grpc", "schola")
DecodeError = require("google.protobuf.message", "schola").DecodeError
_descriptors = require("google.protobuf.descriptor_pb2", "schola")
_pools = require("google.protobuf.descriptor_pool", "schola")
_factory = require("google.protobuf.message_factory", "schola")

SERVICE = "Schola.GymService"
START, DEFINE, UPDATE = "StartGymConnector", "RequestTrainingDefinition", "UpdateState"
# vecconn's own additions, which Schola's peers ignore. Its server answers a start with this key in
# the metadata. Its client then keeps this call open, so that the server notices if it crashes.
OUR_KEY, HOLD = "vecconn", "HoldConversation"
GOOD, ERROR, CLOSED = range(3)
# By their numbers on the wire. `episodes` numbers the auto-reset modes as Schola does.
DTYPES = [
    np.dtype(code)
    for code in ("f4", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f8", "?")
]
MAX_MESSAGE_BYTES = 100 * 2**20
CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]

_KINDS = ("box", "discrete", "multi_discrete", "multi_binary", "dict")
# Fields count from 1 unless numbered. A type may be `repeated T`, `oneof T` or `map K T`.
_MESSAGES: dict[str, dict[str, Any]] = {
    "GymConnectorStartRequest": {"autoreset_type": "int32"},
    "TrainingDefinition": {"environment_definitions": "repeated EnvironmentDefinition"},
    "EnvironmentDefinition": {"agent_definitions": "map string AgentDefinition"},
    "AgentDefinition": {"obs_space": "Space", "action_space": "Space", "agent_type": "string"},
    "StateUpdate": {"reset": "oneof bytes", "step": "oneof bytes", "status": "int32"},
    "Reset": {"environments": "map int32 EnvironmentSettings"},
    "EnvironmentSettings": {"seed": "oneof int32", "options": "map string string"},
    "Step": {"environments": "repeated EnvironmentStep"},
    "EnvironmentStep": {"updates": "map string Point"},
    "State": {"training_state": "bytes", "initial_state": "bytes"},
    "TrainingState": {"environment_states": "repeated EnvironmentState"},
    "EnvironmentState": {"agent_states": "map string AgentState"},
    "AgentState": {
        "observations": "Point",
        "reward": "float",
        "terminated": "uint32",
        "truncated": "uint32",
        "info": "map string string",
    },
    "InitialState": {"environment_states": "map int32 InitialEnvironmentState"},
    "InitialEnvironmentState": {"agent_states": "map string InitialAgentState"},
    "InitialAgentState": {"observations": "Point", "info": ("map string string", 4)},
    "Space": {f"{kind}_space": f"oneof {kind.title().replace('_', '')}Space" for kind in _KINDS},
    "BoxSpace": {
        "dimensions": "repeated Bounds",
        "shape_dimensions": "repeated int32",
        "dtype": "int32",
    },
    "Bounds": {"low": "float", "high": "float"},
    "DiscreteSpace": {"high": "int32"},
    "MultiDiscreteSpace": {"high": "repeated int32"},
    "MultiBinarySpace": {"shape": "int32"},
    "DictSpace": {"spaces": "map string Space"},
    "Point": {f"{kind}_point": f"oneof {kind.title().replace('_', '')}Point" for kind in _KINDS},
    "BoxPoint": {"values": "repeated float", "dtype": "int32", "shape": "repeated int32"},
    "DiscretePoint": {"value": "int32"},
    "MultiDiscretePoint": {"values": "repeated int32"},
    "MultiBinaryPoint": {"values": "repeated uint32"},
    "DictPoint": {"values": "map string Point"},
}


def _add_field(message: Any, name: str, number: int, declaration: str) -> None:
    *modifiers, kind = declaration.split()
    field = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
    if modifiers[:1] == ["map"]:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, modifiers[1])
        _add_field(entry, "value", 2, kind)
        kind = f"{message.name}.{entry.name}"
    if modifiers == ["oneof"]:
        if not message.oneof_decl:
            message.oneof_decl.add(name="choice")
        field.oneof_index = 0
    elif modifiers:
        field.label = field.LABEL_REPEATED
    if kind[0].isupper():
        field.type, field.type_name = field.TYPE_MESSAGE, f".Schola.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")


def _build() -> Any:
    file = _descriptors.FileDescriptorProto(name="schola.proto", package="Schola", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, declared) in enumerate(fields.items(), 1):
            declaration, number = declared if isinstance(declared, tuple) else (declared, number)
            _add_field(message, field, number, declaration)
    pool = _pools.DescriptorPool()
    pool.Add(file)
    found = {name: pool.FindMessageTypeByName(f"Schola.{name}") for name in _MESSAGES}
    return types.SimpleNamespace(
        **{name: _factory.GetMessageClass(each) for name, each in found.items()}
    )


messages = _build()
