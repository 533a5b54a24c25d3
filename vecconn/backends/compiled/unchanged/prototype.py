"""The first env of a batch, which never runs, and how any other differs from it."""

import copy
import enum
import types
from collections.abc import Collection, Iterable
from functools import cached_property

import gymnasium
import numpy as np
from gymnasium.wrappers import PassiveEnvChecker

from vecconn.backends.compiled.state import substituted
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.unchanged.fingerprints import Fingerprint, memo_of
from vecconn.compiler.components import Components, Holder, attributes_of, find_components
from vecconn.compiler.errors import CompileError, Refusal
from vecconn.compiler.mujoco import parts
from vecconn.compiler.mujoco.parts import Parts
from vecconn.compiler.ownership import Owners, is_data
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.writer import is_same
from vecconn.compiler.world import MISSING
from vecconn.core.objects import (
    ATOMS,
    Copier,
    Copy,
    contents,
    is_global_stream,
    own_attributes,
    walk,
)

# By path, the components of one env. The `Holder` is at "".
Instance = dict[str, object]
_DEFINITIONS = (type, types.ModuleType, types.BuiltinFunctionType, enum.Enum, np.dtype)


def layers_of(env: object) -> list[gymnasium.Env[object, object]]:
    """An env's wrappers from the outside in, and then the env itself."""
    assert isinstance(env, gymnasium.Env)
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def holding(env: gymnasium.Env[object, object]) -> Holder:
    """The engine checks observations itself, so Gymnasium's checker is taken out."""
    holder = Holder(env)
    owners: list[object] = [holder]
    for owner in owners:
        for name, held in list(vars(owner).items()):
            if isinstance(held, gymnasium.Env):
                vars(owner)[name] = inner = held.env if type(held) is PassiveEnvChecker else held
                _forget_long_seed(inner)
                owners += [] if inner in owners else [inner]
    return holder


def _forget_long_seed(env: object) -> None:
    """The system gives 128 bits, which no kernel holds. -1 is Gymnasium's word for unknown."""
    if (vars(env).get("_np_random_seed") or 0) >= 2**63:
        vars(env)["_np_random_seed"] = -1


def _simulation_of(holder: Holder) -> Parts:
    found = parts.find_parts(holder)
    if found:
        parts.refuse_old_release()
        parts.refuse_callbacks()
    if found and holder.env.render_mode == "human":  # Before trying it has opened any windows.
        cause = "With render_mode='human', each step draws a window."
        raise CompileError.of([Refusal(cause, "Use 'rgb_array', or vectorization_mode='sync'.")])
    return found


class UncopiableError(Exception):
    """Its argument is an object that cannot be copied."""


class _ThoroughCopier(Copier):
    def resource(self, value: object) -> object:
        if isinstance(value, _DEFINITIONS) or is_global_stream(value):
            return value
        try:
            return self._note(value, copy.deepcopy(value))
        except Exception as error:
            raise UncopiableError(value) from error


class Prototype:
    """`given` are objects that the factory holds, or has put in another env.

    Attributes:
        blueprint: Of its MuJoCo simulation, if it has one.
        first_parts: A copy of that simulation. The first env may go on to use the original.
    """

    def __init__(self, holder: Holder, given: Iterable[object]) -> None:
        others = {id(each) for each in walk(given, set())}
        common = [each for each in walk([holder], set()) if id(each) in others]
        # Finding what classes share takes their components, which must in turn not be shared.
        simulation = _simulation_of(holder)
        self.components = Components(find_components(holder, others) | simulation, common)
        own = find_components(holder, others | Owners(self.components, ()).shared.keys())
        own |= simulation
        self.blueprint = parts.Blueprint(simulation) if simulation else None
        self.first_parts = self.blueprint.copy(simulation) if self.blueprint else {}
        if own.keys() != self.components.objects.keys():
            self.components = Components(own, common)
        self._owners, self._common = Owners(self.components, ()), set(map(id, common))
        self._shared = self._shared_in_reach()
        dtypes = {each.dtype for each in walk([holder], set()) if isinstance(each, np.ndarray)}
        # What every env has need not be spelt out.
        self._shared_memo = memo_of([*self._shared, int, *dtypes])
        self._rests: dict[frozenset[str], bytes] = {}
        self._fingerprints: dict[str, Fingerprint] = {}

    def _shared_in_reach(self) -> list[object]:
        """The shared objects that the env's own ones refer to."""
        root = self.components.root
        shared = {id(each) for each in walk([root], set()) if self.is_shared(each)}
        parts = (part for each in walk([root], set(shared)) for part in contents(each))
        return list({id(part): part for part in parts if id(part) in shared}.values())

    def is_shared(self, value: object) -> bool:
        is_known = id(value) in self._common or self._owners.is_shared(value)
        return is_known and not isinstance(value, tuple)

    def copy(self, is_thorough: bool, simulation: Parts | None) -> tuple[Instance, Copier]:
        """Only a thorough copy has its own of such things as iterators. It may be impossible.

        It gets the parts of `simulation`, or else those of a new one.
        """
        copier = (_ThoroughCopier if is_thorough else Copier)(self.is_shared)
        if simulation is None:
            simulation = self.blueprint.copy(self.first_parts) if self.blueprint else {}
        for path, part in simulation.items():
            original = self.components.objects[path]
            copier.copies[id(original)] = Copy(original, part)
        copier.copy_instance(self.components.root)
        return {path: copier.copy(each) for path, each in self.components.objects.items()}, copier

    def _apart(self, instance: Instance, names: frozenset[str]) -> tuple[Values, Fingerprint]:
        """Some attributes, and the fingerprint of all the rest."""
        places = [(name, *name.rpartition(".")[::2]) for name in names]
        owners = {path: vars(instance[path]) for _, path, _ in places}
        whole = {path: dict(own) for path, own in owners.items()}
        values = {name: owners[path].pop(key, MISSING) for name, path, key in places}
        try:
            return values, Fingerprint(instance[""], self._shared_memo)
        finally:
            for path, own in owners.items():
                own.clear()
                own.update(whole[path])

    def only_differences(self, holder: Holder, names: frozenset[str]) -> Values | None:
        """These attributes of a new env, if it differs in no other and they stand by themselves.

        This is many times as quick as `values_of`, and nearly always enough.
        """
        if self.blueprint:
            return None
        instance: Instance = self.counterparts(holder) if names else {"": holder}
        if not all(hasattr(instance.get(name.rpartition(".")[0]), "__dict__") for name in names):
            return None
        if names not in self._rests:
            self._rests[names] = self._apart(dict(self.components.objects), names)[1].data
        values, rest = self._apart(instance, names)
        if rest.data != self._rests[names]:
            return None
        reached = walk(values.values(), set(self._shared_memo))
        held = {
            id(each) for each in reached if is_data(each) or isinstance(each, types.FunctionType)
        }
        return values if not held or held.isdisjoint(rest.numbered()) else None

    def counterparts(self, holder: Holder) -> Instance:
        """Of a new env. A component that it lacks is left out."""
        found: Instance = {"": holder}
        for path, component in list(self.components.objects.items())[1:]:
            owner, _, name = path.rpartition(".")
            value = own_attributes(found.get(owner)).get(name)
            if type(value) is type(component) and id(value) not in map(id, found.values()):
                found[path] = value
        return found | parts.find_parts(holder) if self.blueprint else found

    def note_replaced_parts(self, instance: Instance) -> bool:
        """A model or data that code has put in the place of another becomes that component.

        Its place is the outermost attribute that held it. A renderer, say, may keep the old one.
        """
        ours, theirs, is_any = self.components, attributes_of(instance), False
        for path, first in parts.owners_among(parts.parts_among(ours.objects)).items():
            name = next((n for n, each in ours.attributes.items() if each is first), "")
            new = theirs.get(name)
            if type(new) is type(first) and all(new is not each for each in instance.values()):
                instance[path], is_any = new, True
        return is_any

    def kept_views(self, instance: Instance) -> list[str]:
        """The attributes that lead to a view of MuJoCo's memory which is no component."""
        owners = parts.owners_among(parts.parts_among(instance))
        known = set(map(id, instance.values()))
        return [
            name
            for name, value in attributes_of(instance).items()
            if any(parts.place_of(each, owners) for each in walk([value], set(known)))
        ]

    @cached_property
    def _memo(self) -> dict[int, tuple[int, object]]:
        return memo_of([*self.components.objects.values(), *self._shared])

    def _fingerprint(self, name: str) -> Fingerprint:
        if name not in self._fingerprints:
            self._fingerprints[name] = Fingerprint(self.components.attributes[name], self._memo)
        return self._fingerprints[name]

    def values_of(self, instance: Instance, wanted: Collection[str], tables: SetTables) -> Values:
        """The attributes that differ from the prototype's, and those that are wanted anyhow.

        In them, the prototype's components and constants stand for the instance's.
        """
        for each in instance.values():
            if isinstance(each, gymnasium.Env):
                _forget_long_seed(each)
        ours, theirs = self.components, attributes_of(instance)
        stand_ins = {id(each): ours.objects[path] for path, each in instance.items()}
        memo = memo_of(
            [*(instance.get(p, each) for p, each in ours.objects.items()), *self._shared]
        )
        lost = (n for n in ours.attributes.keys() - theirs if n.rpartition(".")[0] in instance)
        values: Values = dict.fromkeys(lost, MISSING)
        alike: dict[str, Fingerprint] = {}
        for name, value in theirs.items():
            first = ours.attributes.get(name, MISSING)
            if name in wanted:
                values[name] = value
            elif first is stand_ins.get(id(value), value) or is_same(first, value):
                continue
            elif type(value) in ATOMS or type(value) is not type(first):
                values[name] = value
            elif (made := Fingerprint(value, memo)).data == self._fingerprint(name).data:
                alike[name] = made
            else:
                values[name] = value
        values |= {name: MISSING for name in wanted if name not in theirs}
        held = {
            id(each) for each in walk(values.values(), set(memo)) if is_data(each) or callable(each)
        }
        for name, fingerprint in alike.items() if held else ():
            numbered = fingerprint.numbered()
            if inside := held & numbered.keys():
                originals = dict(self._fingerprint(name).numbered().values())
                stand_ins |= {key: originals[numbered[key][0]] for key in inside}
        return substituted(values, stand_ins, tables)
