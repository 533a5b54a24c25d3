"""What a kernel does for one Gymnasium env: `rows`, around an adapter of its protocol."""

import numpy as np

from vecconn.compiler.launcher import rows, slots, tapes
from vecconn.compiler.launcher.plan import RESET, STEP, Branch, Interface, Leaf, tape_name
from vecconn.compiler.library import sequences
from vecconn.compiler.library.primitives import column, fold, is_state
from vecconn.compiler.library.registry import Item, Value, struct

_STREAMS = ("numpy_stream", "python_stream")


def _write_observation(part: Branch | Leaf, value: Item, moment: str) -> None:
    if isinstance(part, Branch):
        for position in sequences.indices(len(part.keys)):
            _write_observation(part.parts[position], slots.part_of(part, position, value), moment)
    elif part.element is object:
        tapes.write_object(fold(tape_name, moment, part.column), value)
    else:
        slots.write_leaf(part, 0, value, f"The {part.column}")


def _results(returned: Value, count: int, problem: str) -> Value:
    if not isinstance(returned, (tuple, list)) or len(returned) != count:
        raise ValueError(problem)
    return returned


def reset_env(holder: Value, interface: Interface) -> None:
    is_seeded, seed = column("is_seeded", np.bool_), None
    if is_seeded[0]:
        is_seeded[0], seed = False, int(column("seeds", np.uint64)[0])
        for name in _STREAMS:
            if is_state(holder, name):
                setattr(holder, name, None)
    observation, info = _results(
        holder.env.reset(seed=seed, options=None), 2, "`reset` must return (observation, info)."
    )
    _write_observation(interface.observation, observation, RESET)
    tapes.write_info(fold(tape_name, RESET, "info"), info)
    column("was_reset", np.bool_)[0] = True


@struct("holder", "interface", "compiles_reset")
class Adapter:
    holder: Value
    interface: Interface
    compiles_reset: bool

    def step(self, action: Item, out: Value) -> None:
        observation, out.reward, out.terminated, out.truncated, info = _results(
            self.holder.env.step(action),
            5,
            "`step` must return (observation, reward, terminated, truncated, info).",
        )
        _write_observation(self.interface.observation, observation, STEP)
        tapes.write_info(fold(tape_name, STEP, "info"), info)

    def reset(self, out: Value) -> None:
        if self.compiles_reset:
            reset_env(self.holder, self.interface)


def step_row(holder: Value, interface: Interface) -> None:
    rows.step_row(Adapter(holder, interface, False), interface)


def boundary_row(holder: Value, interface: Interface, compiles_reset: bool) -> None:
    rows.boundary_row(Adapter(holder, interface, compiles_reset), interface)
