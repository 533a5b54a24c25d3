"""One env of a compiled batch as a Python object, on which methods run as plain Python."""

import copy
import weakref
from typing import Any

import numpy as np

from vecconn.backends.compiled.state import BatchState, substituted
from vecconn.backends.compiled.storage import Values
from vecconn.backends.compiled.streams import Streams
from vecconn.compiler.ownership import Owners
from vecconn.compiler.schema.forms import SetTables
from vecconn.compiler.schema.reader import OWN_GENERATOR
from vecconn.compiler.schema.writer import is_same
from vecconn.compiler.world import MISSING
from vecconn.core.objects import Copier, Copy, contents, own_attributes, walk
from vecconn.environment.base import Environment

_ENGINES = ("_np_random", "_np_random_seed", "_agents", "_structural", "_arguments")


class Loan:
    """Copies of the constants that methods ask for, so that a change shows and spoils nothing."""

    def __init__(self, prototype: Environment, owners: Owners) -> None:
        self._prototype = prototype
        self._copier = Copier(lambda value: value is prototype or owners.is_shared(value))
        self.copy = self._copier.copy

    def originals(self) -> dict[int, object]:
        """By the `id` of each copy."""
        return {id(made): original for original, made in self._copier.copies.values()}

    def changed(self) -> set[int]:
        """The `id`s of the copies that no longer match."""
        pairs = list(self._copier.copies.values())
        return {id(made) for original, made in pairs if not self._matches(original, made)}

    def _matches(self, original: object, made: object) -> bool:
        if isinstance(original, np.ndarray) and isinstance(made, np.ndarray):
            return original.tobytes() == made.tobytes()
        if isinstance(original, np.random.Generator) and isinstance(made, np.random.Generator):
            return repr(original.bit_generator.state) == repr(made.bit_generator.state)
        if isinstance(original, set | frozenset):
            return set(map(self.copy, original)) == made
        before, after = list(contents(original)), list(contents(made))
        if (
            len(before) != len(after)
            or own_attributes(original).keys() != own_attributes(made).keys()
        ):
            return False
        return all(map(self._stands_for, before, after))

    def _stands_for(self, original: object, made: object) -> bool:
        if isinstance(original, tuple) and isinstance(made, tuple) and original is not made:
            alike = type(original) is type(made) and len(original) == len(made)
            return alike and all(map(self._stands_for, original, made))
        return is_same(self.copy(original), made) or (
            callable(made) and self.copy(original) == made
        )


class Visit:
    """Brings an env's attributes into its live object on demand, and takes them back."""

    __slots__ = ("_has_structured", "_tables", "env", "env_id", "lives", "loan")

    def __init__(self, lives: "Lives", env: Any, env_id: int, loan: Loan) -> None:
        self.lives, self.env, self.env_id, self.loan = lives, env, env_id, loan
        self._has_structured = False
        self._tables: SetTables = {}

    def _lend(self, value: object) -> object:
        if value is OWN_GENERATOR:
            return self.env.np_random
        return self.env if value is self.lives.prototype else self.loan.copy(value)

    def load(self, name: str) -> object:
        state, own = self.lives.state, vars(self.env)
        if name in state.storage.plain:
            own[name] = state.storage.number_or_array(name, self.env_id)
        elif name in state.storage.structured:
            self._load_structured()
        elif name in (extras := state.extras.get(self.env_id, {})):
            stand_ins = {id(self.lives.prototype): self.env}
            if any(each is OWN_GENERATOR for each in walk(extras.values(), set())):
                stand_ins[id(OWN_GENERATOR)] = self.env.np_random
            own |= substituted(extras, stand_ins, {}) | own
        elif name in vars(self.lives.prototype):
            original = vars(self.lives.prototype)[name]
            if original is vars(self.lives.prototype).get("_np_random") is not None:
                return self.env.np_random
            if (lent := self._lend(original)) is original:
                return original
            own[name] = lent
        return own.get(name, MISSING)

    def _load_structured(self) -> None:
        if not self._has_structured:
            storage, own = self.lives.state.storage, vars(self.env)
            reader = storage.reader(self.env_id, self._lend)
            values = storage.read(self.env_id, reader)
            own |= {name: value for name, value in values.items() if value is not MISSING} | own
            self._has_structured, self._tables = True, reader.tables

    def detached(self) -> Any:
        """A copy of the env, as plain Python."""
        prototype, state = self.lives.prototype, self.lives.state
        names = {
            *vars(prototype),
            *state.storage.kernel.attributes,
            *state.extras.get(self.env_id, ()),
        }
        values = {name: getattr(self.env, name, MISSING) for name in {*names, *vars(self.env)}}
        values |= {"_np_random": self.env.np_random, "_np_random_seed": self.env.np_random_seed}
        made = object.__new__(type(prototype))
        copier = Copier(self.lives.owners.is_shared)
        copier.copies[id(self.env)] = Copy(self.env, made)
        vars(made).update({n: copier.copy(v) for n, v in values.items() if v is not MISSING})
        return made

    def finish(self) -> bool:
        """Store what has changed. Returns whether the loan is as it was."""
        own, state = vars(self.env), self.lives.state
        generator = own.get("_np_random")
        if generator is not None:
            self.lives.streams.assign(self.env_id, generator, own.get("_np_random_seed"))
        if own.keys() <= set(_ENGINES):
            return True
        if not own.keys().isdisjoint(state.storage.structured):
            self._load_structured()
        replacements, changed = self.loan.originals(), self.loan.changed()
        if changed:
            # An attribute that reaches a changed object is now this env's own, with all in it.
            for name in vars(self.lives.prototype).keys() - set(_ENGINES) - own.keys():
                getattr(self.env, name, None)
            for value in own.values():
                reached = {id(each) for each in walk([value], {id(self.env)})}
                if id(value) in replacements and reached & changed:
                    replacements = {
                        key: each for key, each in replacements.items() if key not in reached
                    }
        replacements |= {id(self.env): self.lives.prototype}
        if generator is not None:
            replacements[id(generator)] = OWN_GENERATOR
        values = {name: value for name, value in own.items() if name not in _ENGINES}
        state.store(
            self.env_id, self._new(substituted(values, replacements, self._tables)), self._tables
        )
        self.lives.know(own)
        return not changed

    def _new(self, values: Values) -> Values:
        state, first = self.lives.state, vars(self.lives.prototype)
        held = {*state.storage.kernel.attributes, *state.extras.get(self.env_id, ())}
        return {
            n: v for n, v in values.items() if n in held or not is_same(v, first.get(n, MISSING))
        }


class _Lazy:
    """An attribute that is loaded into the instance on first use."""

    def __init__(self, name: str, base: type) -> None:
        self._name, self._base = name, base

    def __get__(self, env: Any, owner: type | None = None) -> object:
        if env is None or (value := env._visit.load(self._name)) is MISSING:
            try:
                return getattr(self._base, self._name)
            except AttributeError:
                raise AttributeError(
                    f"{self._base.__name__} has no attribute {self._name!r}."
                ) from None
        return value


class Lives:
    """Makes the live objects of a batch. Their class is a subclass of the env's."""

    def __init__(self, prototype: Environment, state: BatchState, streams: Streams) -> None:
        # A class is always part of a cycle, which must not keep the batch's arrays.
        self.state: BatchState = weakref.proxy(state)
        self.streams: Streams = weakref.proxy(streams)
        self.prototype = prototype
        self.owners = Owners(state.components, ())
        base: Any = type(self.prototype)
        namespace = {"__module__": base.__module__, "__slots__": ("_visit",)}
        self._class: Any = type(base)(base.__name__, (base,), namespace)
        self._set_visit = vars(self._class)["_visit"].__set__
        for name, member in self._members(base).items():  # Only now, or they would be defaults.
            setattr(self._class, name, member)
        self.know([*vars(self.prototype), *state.storage.kernel.attributes])

    def know(self, names: Any) -> None:
        """Let the live objects find these attributes."""
        for name in names:
            if name not in vars(self._class) and name not in _ENGINES:
                setattr(self._class, name, _Lazy(name, type(self.prototype)))

    def _members(self, base: Any) -> dict[str, object]:
        state, streams, plan = self.state, self.streams, self.state.plan
        numbers = {name for name, declared in plan.typed.items() if declared.shape is None}

        def number(name: str) -> property:
            return property(lambda env: state.storage.plain[name].item(env._visit.env_id))

        def assign(env: Any, name: str, value: object) -> None:
            if name in numbers:
                state.write(name, [env._visit.env_id], base._fields[name].coerce(value))
            elif name in plan.shared:
                state.share(name, base._fields[name].parse(value))
            else:
                base.__setattr__(env, name, value)

        def generator(env: Any) -> np.random.Generator:
            if env._np_random is None:
                vars(env)["_np_random"] = streams.generator(env._visit.env_id)
            return env._np_random

        def seed(env: Any) -> int:
            given = env._np_random_seed
            return streams.seed_of(env._visit.env_id) if given is None else given

        return {
            **{name: number(name) for name in numbers},
            **{
                name: getattr(self.prototype, name)
                for name in ("_agents", "_structural", "_arguments")
            },
            "np_random": base.np_random.getter(generator),
            "np_random_seed": property(seed),
            "__setattr__": assign,
            "__reduce_ex__": lambda env, _: (copy.copy, (env._visit.detached(),)),
        }

    def loan(self) -> Loan:
        return Loan(self.prototype, self.owners)

    def visit(self, env_id: int, loan: Loan) -> Visit:
        env = object.__new__(self._class)
        self._set_visit(env, visit := Visit(self, env, env_id, loan))
        return visit
