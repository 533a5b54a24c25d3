"""A whole program: a copy of each function for each set of types that it is called with."""

import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from vecconn.compiler import graphs, ir
from vecconn.compiler.errors import Place, Refusal, RefusedError
from vecconn.compiler.frontend.inference import Inference
from vecconn.compiler.frontend.sites import Fact, Site
from vecconn.compiler.frontend.subject import Subject
from vecconn.compiler.frontend.types import (
    NEVER,
    Constant,
    Reference,
    Struct,
    Type,
    loosened,
    members_of,
)
from vecconn.compiler.kernel import Failure
from vecconn.compiler.library import registry
from vecconn.compiler.world import is_ours

# A user's function is copied for this many sets of constant arguments, and then takes any.
_MOST_COPIES = 6
_MOST_NESTED_COPIES = 24
_PYTHON_FRAMES = 20_000


class Body(NamedTuple):
    """Code to run from `entry`, with the globals of `outermost` and these variables set."""

    code: types.CodeType
    outermost: types.FunctionType
    entry: int
    names: tuple[str, ...]


class Summary(NamedTuple):
    """What a caller needs to know. A library routine passes its refusal on to the user's line."""

    result: Type = NEVER
    can_fail: bool = True
    does_nothing: bool = False
    runs_user_code: bool = False
    calls_python: bool = False
    refusal: Refusal | None = None


class PythonCall(NamedTuple):
    """A call out of compiled code. A buffer of each site holds the arguments and the result."""

    function: Callable[..., object]
    arguments: Site
    result: Site


class Specialisation(Fact):
    """One function for one set of argument types.

    Attributes:
        parent: The one whose call first asked for this.
        is_reentered: Whether a function that it calls has asked for it again.
        sites: Those of the objects that it makes, by the operation that makes them.
        python_places: The lines of its own that call Python, for more than an error's message.
        accesses: By block, the attributes of the env that it reads or assigns, in order.
        eager: The operations whose array results must not wait for their consumers.
    """

    def __init__(self, body: Body, types: Sequence[Type], parent: "Specialisation | None") -> None:
        super().__init__()
        self.body, self.types, self.parent = body, tuple(types), parent
        self.is_library = is_ours(body.outermost)
        self.function = ir.Function(body.code.co_qualname, outlined=body.code in registry.OUTLINED)
        self.summary = Summary()
        self.returned: Type = NEVER
        self.stale, self.active, self.recursive = True, False, False
        self.is_reentered = False
        self.callees: dict[Specialisation, None] = {}
        self.refusals: list[Refusal] = []
        self.sites: dict[Hashable, Site] = {}
        self.python_places: set[Place] = set()
        self.accesses: dict[ir.Block, list[tuple[str, bool]]] = {}
        self.eager: set[object] = set()
        self.python_calls: dict[int, None] = {}

    def ancestors(self) -> Iterator["Specialisation"]:
        each: Specialisation | None = self
        while each is not None:
            yield each
            each = each.parent


class Program:
    """Types functions until no fact changes.

    Attributes:
        pool: The constant objects whose addresses the code uses, with their types.
        tokens: The constants that tapes refer to by number.
        has_refused: Whether any value may be unknown.
        catches: Whether the user's code handles exceptions.
    """

    def __init__(
        self, subject: Subject, interpret: Callable[["Program", Specialisation], Summary]
    ) -> None:
        self.subject, self.world, self._interpret = subject, subject.world, interpret
        self.inference: Inference = subject.inference
        self.tags: dict[Hashable, int] = {}
        self.failures: list[Failure] = []
        self.places: dict[Place, int] = {}
        self.pool: list[tuple[object, Type]] = []
        self.python_calls: list[PythonCall] = []
        self.tokens: dict[Constant, int] = {}
        self.catches, self.catching = False, Fact()
        self.has_refused = False
        self.entries: dict[str, Specialisation] = {}
        self._copies: dict[Hashable, Specialisation] = {}
        self._counts: dict[Body, int] = {}
        self._statuses: dict[object, int] = {}
        self._pooled: dict[int, int] = {}
        self._makes_objects: set[types.CodeType] = set()

    def add_entry(self, name: str, function: Callable[..., object], *types_: Type) -> None:
        assert isinstance(function, types.FunctionType)
        code = function.__code__
        body = Body(code, function, 0, code.co_varnames[: code.co_argcount])
        self.entries[name] = Specialisation(body, types_, None)

    def solve(self) -> None:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
        try:
            while stale := self._stale():
                for specialisation in stale:
                    self._update(specialisation)
        finally:
            sys.setrecursionlimit(limit)

    def reached(self) -> list[Specialisation]:
        return graphs.postorder(self.entries.values(), lambda each: each.callees)

    def specialisation_of(self, function: Callable[..., object]) -> Specialisation | None:
        """Of a function that is called in one place."""
        return next((each for each in self.reached() if each.body.outermost is function), None)

    def refusals(self, entries: Iterable[str] | None = None) -> list[Refusal]:
        roots = [self.entries[name] for name in entries or self.entries]
        reached = graphs.postorder(roots, lambda each: each.callees)
        found = [refusal for each in reached for refusal in each.refusals]
        return found + [each.summary.refusal for each in roots if each.summary.refusal]

    def exposed_types(self) -> list[Type]:
        """What Python reads or writes: state, constants, and all that is passed to it."""
        calls = [self.python_calls[i] for each in self.reached() for i in each.python_calls]
        passed = [Reference(site) for call in calls for site in (call.arguments, call.result)]
        found = self.inference.reachable([*self.subject.types(), *passed])
        return found + self.inference.reachable([of for _, of in self.pool], whole=False)

    def _stale(self) -> list[Specialisation]:
        if not any(each.stale for each in self.reached()):
            # Python's side needs every field, which may in turn widen some that code reads.
            self.exposed_types()
            for each in graphs.on_cycles(self.entries.values(), lambda each: each.callees):
                if not each.recursive:
                    each.recursive = each.stale = True
        return [each for each in self.reached() if each.stale]

    def _update(self, specialisation: Specialisation) -> None:
        while specialisation.stale and not specialisation.active:
            specialisation.stale, specialisation.active = False, True
            summary = self._interpret(self, specialisation)
            specialisation.active = False
            if summary != specialisation.summary:
                specialisation.summary = summary
                specialisation.changed()

    def specialise(
        self, body: Body, types_: Sequence[Type], caller: Specialisation, call: Hashable
    ) -> Specialisation:
        """The copy of a function that serves a call. It may take wider types than those given."""
        types_ = self._widen(body, tuple(types_), caller)
        shared = body, id(body.code), types_
        found = next(
            (
                a
                for a in caller.ancestors()
                if a.body.code is body.code and (a.body, a.types) == (body, types_)
            ),
            None,
        )
        if found is None:
            # Two calls of `list(...)` make two sites, whose items need not be alike.
            own = shared, caller, call
            key = own if body.code in self._makes_objects else shared
            if key not in self._copies:
                self._copies[key] = Specialisation(body, types_, caller)
                self._counts[body] = self._counts.get(body, 0) + 1
            found = self._copies[key]
            self._update(found)
            if key is shared and found.is_library and _has_new_sites(found):
                self._makes_objects.add(body.code)
                self._copies[own] = found
        else:
            found.is_reentered = True
        self._update(found)
        found.readers.add(caller)
        caller.callees[found] = None
        return found

    def _widen(
        self, body: Body, given: tuple[Type, ...], caller: Specialisation
    ) -> tuple[Type, ...]:
        if body.code in registry.OUTLINED:
            return tuple(map(loosened, given))
        if is_ours(body.outermost) or (body, id(body.code), given) in self._copies:
            return given
        nested = [each for each in caller.ancestors() if each.body == body]
        if len(nested) > _MOST_NESTED_COPIES:
            raise RefusedError(
                "this recursion passes a new kind of value at each level.",
                "Pass the same kinds of values at every level, or use a loop.",
            )
        for outer in nested:
            if [each.kind for each in outer.types] == [each.kind for each in given]:
                return tuple(map(loosened, map(self.inference.join, outer.types, given)))
        if nested or self._counts.get(body, 0) >= _MOST_COPIES:
            return tuple(map(loosened, given))
        return given

    def status(self, failure: Failure) -> ir.Literal:
        key = failure.cls, repr(failure)
        if key not in self._statuses:
            self.failures.append(failure)
            self._statuses[key] = len(self.failures)
        return ir.Literal(ir.STATUS, self._statuses[key])

    def place_bits(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places) + 1) << ir.ERROR_BITS

    def pooled(self, value: object, of: Type, identity: object) -> ir.Pooled:
        if id(identity) not in self._pooled:
            self._pooled[id(identity)] = len(self.pool)
            self.pool.append((value, of))
        return ir.Pooled(self._pooled[id(identity)])


def _sites_in(of: Type) -> Iterator[Site]:
    for member in members_of(of):
        if isinstance(member, Reference):
            yield member.site.find()
        elif isinstance(member, Struct):
            for item in member.items:
                yield from _sites_in(item)


def _has_new_sites(specialisation: Specialisation) -> bool:
    """Whether a function returns objects that it has made."""
    returned = set(_sites_in(specialisation.summary.result))
    if not returned:
        return False
    reached = graphs.postorder([specialisation], lambda each: each.callees)
    return any(site.find() in returned for each in reached for site in each.sites.values())
