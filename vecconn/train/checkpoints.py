"""A training run's state, and its file."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vecconn.core import archive
from vecconn.core.normalization import RunningMoments
from vecconn.core.spaces import children
from vecconn.train.features import Convolution, Treatment, numeric_leaves
from vecconn.train.networks.default import DefaultNetwork
from vecconn.train.policy import Policies, Policy
from vecconn.train.settings import Settings

VERSION = 2
# Their names in a run's folder.
CHECKPOINT, BEST = "checkpoint.npz", "best.npz"
Arrays = Mapping[str, np.ndarray]


@dataclasses.dataclass(repr=False)
class RunState:
    """All that a run needs in order to go on, but for its envs."""

    settings: Settings
    policies: Policies
    return_moments: dict[str, RunningMoments]
    generator: np.random.Generator
    history: list[dict[str, float]]
    chooses_gamma: bool = False
    is_from_schola: bool = False
    has_finished: bool = False


def write(path: archive.FilePath, state: RunState) -> None:
    sections, groups, treatments = {}, [], []
    for index, (name, policy) in enumerate(state.policies.items()):
        sections[f"policy.{index}"] = _arrays_of(policy)
        sections[f"returns.{index}"] = state.return_moments[name].state()
        described = map(_describe, (policy.observation_space, policy.action_space))
        groups.append([name, *described, not policy.has_module])
        treatments.append([feature.treatment for feature in policy.features])
    header = {
        "settings": dataclasses.asdict(state.settings),
        "chooses_gamma": state.chooses_gamma,
        "is_from_schola": state.is_from_schola,
        "has_finished": state.has_finished,
        "groups": groups,
        "masked": [name for name, each in state.policies.items() if each.takes_masks],
        "treatments": treatments,
        "generator": state.generator.bit_generator.state,
        "history": state.history,
    }
    archive.write(path, "checkpoint", VERSION, header, archive.flatten(sections))


def _arrays_of(policy: Policy) -> dict[str, np.ndarray]:
    moments = {f"moments.{at}": each.state() for at, each in policy.features.moments.items()}
    actions = {"centre": policy.actions.centre, "scale": policy.actions.scale}
    return archive.flatten({"network": policy.network.state(), "actions": actions, **moments})


def read_header(path: archive.FilePath) -> dict[str, Any]:
    """All but the arrays, so a torch module is not needed."""
    return archive.read(path, "checkpoint", VERSION)[0]


def read(path: archive.FilePath, network: Any) -> RunState:
    header, arrays = archive.read(path, "checkpoint", VERSION)
    is_version_1 = "treatments" not in header
    settings = Settings(**{"encoder": "mlp"} | header["settings"])
    policies, moments = Policies(), {}
    modules = modules_by_group(network, [group[0] for group in header["groups"]])
    for index, (name, observed, acted, is_default) in enumerate(header["groups"]):
        if is_default != (modules[index] is None):
            trained = (
                "the default networks: leave `network` out"
                if is_default
                else "a torch module: pass one like it as `network`"
            )
            raise ValueError(f"{path} was trained with {trained}.")
        space, own = _space(observed), archive.section(arrays, f"policy.{index}")
        if is_version_1:
            treatments = _treatments_of_version_1(space, own)
        else:
            treatments = [
                Treatment(
                    scaling, axis, tuple(Convolution(*each) for each in convolutions), summary
                )
                for scaling, axis, convolutions, summary in header["treatments"][index]
            ]
        policies[name] = policy = Policy(space, _space(acted), settings, modules[index], treatments)
        _load(policy, own | _arrays_from_version_1(policy, own) if is_version_1 else own)
        policy.takes_masks = name in header.get("masked", ())
        moments[name] = RunningMoments()
        moments[name].load(archive.section(arrays, f"returns.{index}"))
    generator = np.random.default_rng()
    generator.bit_generator.state = header["generator"]
    chooses_gamma = header.get("chooses_gamma", settings.gamma is None)
    flags = chooses_gamma, header.get("is_from_schola", False), header.get("has_finished", False)
    return RunState(settings, policies, moments, generator, header["history"], *flags)


def _load(policy: Policy, arrays: Arrays) -> None:
    policy.network.load(archive.section(arrays, "network"))
    policy.actions.centre[:], policy.actions.scale[:] = (
        arrays["actions/centre"],
        arrays["actions/scale"],
    )
    for at, moments in policy.features.moments.items():
        moments.load(archive.section(arrays, f"moments.{at}"))
        policy.features[at].refresh()


def _treatments_of_version_1(space: spaces.Space[Any], arrays: Arrays) -> list[Treatment]:
    found = []
    for at, leaf in enumerate(numeric_leaves(space)):
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            found.append(Treatment("one_hot"))
        elif f"moments.{at}/mean" in arrays:
            found.append(Treatment("moments"))
        else:
            found.append(Treatment("bound" if leaf.dtype == np.uint8 else "none"))
    return found


def _arrays_from_version_1(policy: Policy, arrays: Arrays) -> dict[str, np.ndarray]:
    """It did not scale actions, and had the weights in one array, each layer's as `[out, in]`."""
    found = {"actions/centre": np.array(0.0), "actions/scale": np.array(1.0)}
    if not isinstance(policy.network, DefaultNetwork):
        return found
    parameters = policy.network.design.layers.parameters
    flats = zip(
        ("weights", "first", "second"),
        (arrays["network/weights"], *arrays["network/moments"]),
        strict=True,
    )
    for kind, flat in flats:
        ends = np.cumsum([0, *(np.prod(each.shape) for each in parameters.values())])
        for (name, each), (start, stop) in zip(
            parameters.items(), itertools.pairwise(ends), strict=True
        ):
            found[f"network/{kind}/{name}"] = flat[start:stop].reshape(each.shape[::-1]).T
    return found


def modules_by_group(network: Any, names: list[str]) -> list[Any]:
    if network is None or (len(names) == 1 and not isinstance(network, dict)):
        return [network] * len(names)
    if not isinstance(network, dict) or set(network) - set(names):
        raise ValueError(f"Give `network` as a dict of modules by group. The groups are {names}.")
    return [network.get(name) for name in names]


_FIELDS = {
    spaces.Box: ("low", "high"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def _describe(space: spaces.Space[Any]) -> dict[str, Any]:
    if (parts := children(space)) is not None:
        name = "Dict" if isinstance(space, spaces.Dict) else "Tuple"
        return {"type": name, "parts": [[key, _describe(part)] for key, part in parts.items()]}
    kind = next((kind for kind in _FIELDS if isinstance(space, kind)), None)
    if kind is None:
        return {"type": "left out"}
    fields = {name: np.asarray(getattr(space, name)).tolist() for name in _FIELDS[kind]}
    return {"type": kind.__name__, "dtype": str(space.dtype), **fields}


def _space(found: dict[str, Any]) -> spaces.Space[Any]:
    match found["type"]:
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in found["parts"]])
        case "Tuple":
            return spaces.Tuple([_space(part) for _, part in found["parts"]])
        case "left out":
            return spaces.Space()
        case "Box":
            low, high = (np.array(found[name], found["dtype"]) for name in ("low", "high"))
            return spaces.Box(low, high, low.shape, found["dtype"])
        case "Discrete":
            return spaces.Discrete(found["n"], start=found["start"], dtype=found["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(found["nvec"], found["dtype"], start=found["start"])
    return spaces.MultiBinary(found["n"])
