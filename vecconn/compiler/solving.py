"""Types the code of a plan, and finds which attributes are state."""

from collections.abc import Iterable

import gymnasium
import numpy as np

from vecconn.compiler.errors import CompileError, NativeCodeError, Refusal, RefusedError
from vecconn.compiler.frontend import first_values, types
from vecconn.compiler.frontend.interpreter import interpret
from vecconn.compiler.frontend.program import Program, Specialisation
from vecconn.compiler.frontend.subject import Declarations, Subject
from vecconn.compiler.frontend.values import constant
from vecconn.compiler.launcher import actions, gymnasium_rows, rows
from vecconn.compiler.launcher.plan import GymnasiumPlan, Plan, Variation
from vecconn.compiler.library import registry
from vecconn.compiler.world import World
from vecconn.environment.base import Environment

_ENVS = gymnasium.Env, Environment


def solve(plan: Plan, variation: Variation) -> tuple[Program, str]:
    """Also returns why `reset` must run in Python, if it must."""
    world = World(plan.components)
    try:
        if isinstance(plan, GymnasiumPlan):
            return _solve_with_any_reset(plan, variation, world)
        return _without_refusals(_solve_native(plan, variation, world)), ""
    except NativeCodeError as error:
        raise _as_compile_error(error, plan) from None
    except RefusedError as error:  # Of what the state holds, which no line of code is to blame for.
        raise CompileError.of([error.refusal]) from None


def _as_compile_error(error: NativeCodeError, plan: Plan) -> CompileError:
    layers = (each for each in plan.components.objects.values() if isinstance(each, _ENVS))
    return CompileError.of(
        [error.refusal_in({type(e).__module__.partition(".")[0] for e in layers})]
    )


def _solve_with_any_reset(
    plan: GymnasiumPlan, variation: Variation, world: World
) -> tuple[Program, str]:
    try:
        program = _solve_gymnasium(plan, variation, world, None)
    except NativeCodeError as native:
        # If it is `step` that makes the call, the next attempt ends as soon.
        error = _as_compile_error(native, plan)
    else:
        of_reset = program.refusals(["boundary_tile"])
        if not of_reset or any(each.is_shared_write for each in of_reset):
            return _without_refusals(program), ""
        error = CompileError.of(of_reset)
    after_reset = plan.sample_resets(error)
    samples = {
        name: [*after_reset.get(name, ()), *variation.samples.get(name, ())]
        for name in {*after_reset, *variation.samples}
    }
    program = _solve_gymnasium(plan, variation._replace(samples=samples), world, after_reset)
    return _without_refusals(program), str(error.refusals[0])


def raise_refusals(refusals: list[Refusal]) -> None:
    if refusals:
        raise CompileError.of(refusals)


def _without_refusals(program: Program) -> Program:
    raise_refusals(program.refusals())
    return program


def _declarations(plan: Plan, variation: Variation) -> Declarations:
    given: dict[str, types.Type] = {
        "np_random": types.Struct(registry.MODELS[np.random.Generator], [types.Memory(np.uint64)])
    }
    for name, (dtype, ndim) in plan.shared.items():
        memory = types.Memory(dtype.type, frozenset([types.Origin(f"self.{name}")]))
        shape = types.Struct(tuple, [types.INT] * ndim)
        steps = types.Struct(tuple, [*[types.INT] * (ndim - 1), types.Constant(1)][:ndim])
        given[name] = types.Struct(
            registry.MODELS[np.ndarray], [memory, types.Constant(0), shape, steps]
        )
    samples = dict.fromkeys(plan.untyped, ()) | dict(variation.samples)
    structural = frozenset(plan.structural)
    return Declarations(plan.typed, given, structural, samples, variation.first_samples)


def _action_leaves(plan: Plan) -> tuple[object, ...]:
    found = []
    for leaf, column in zip(plan.action_leaves, plan.actions, strict=True):
        bounds = leaf.integer_range()
        if bounds is None and column.dtype.kind != "f":
            continue
        limits: list[tuple[int, ...] | None] = [None, None]
        for end, bound in enumerate(bounds or ()):
            items = tuple(np.broadcast_to(bound, leaf.shape).ravel().tolist())
            limits[end] = items[:1] if len(set(items)) == 1 else items
        size = column.size // len(plan.agents)
        found.append((list(plan.columns).index(column.name), column.dtype.type, size, *limits))
    return tuple(found)


def _new_program(plan: Plan, subject: Subject, held: Iterable[str]) -> Program:
    """`held` are attributes that the kernel must hold, even if its code never uses them."""
    for name in sorted(held):
        subject.field(name, None)
    program = Program(subject, interpret)
    leaves = constant((len(plan.agents), _action_leaves(plan))).type
    program.add_entry(
        "has_invalid_action", actions.has_invalid_action, types.INT, types.INT, leaves
    )
    return program


def _must_start_again(subject: Subject, changing: set[str]) -> bool:
    """Brings `changing` up to date, if so."""
    found = subject.changing - subject.varying
    if not subject.changed_in_place or found <= changing:
        return False
    changing |= found
    return True


def _solve_native(plan: Plan, variation: Variation, world: World) -> Program:
    changing: set[str] = set()
    given = types.Component(plan.components.root), constant(plan.interface).type
    while True:
        subject = Subject(plan.components, world, _declarations(plan, variation), changing)
        program = _new_program(plan, subject, {*plan.typed, *variation.aliased, *changing})
        program.add_entry("step_tile", rows.step_row, *given)
        program.add_entry("boundary_tile", rows.boundary_row, *given)
        program.solve()
        if not _must_start_again(subject, changing):
            return program


def _solve_gymnasium(
    plan: Plan, variation: Variation, world: World, set_in_python: Iterable[str] | None
) -> Program:
    """`set_in_python` is None if `reset` is to be compiled, and else what that was seen to set."""
    compiles_reset = set_in_python is None
    changing: set[str] = set()
    set_by_reset = set(variation.first_samples if set_in_python is None else set_in_python)
    given = types.Component(plan.components.root), constant(plan.interface).type
    while True:
        declarations = _declarations(plan, variation)
        subject = Subject(plan.components, world, declarations, changing, set_by_reset)
        program = _new_program(plan, subject, {*variation.aliased, *changing})
        reset = None
        # `reset` comes first, since it gives most attributes the types that `step` finds.
        program.add_entry(
            "boundary_tile", gymnasium_rows.boundary_row, *given, types.Constant(compiles_reset)
        )
        if compiles_reset:
            program.solve()
            reset = program.specialisation_of(gymnasium_rows.reset_env)
        _decide_first_values(program, reset, set_in_python)
        if not program.refusals() and not _must_start_again(subject, set(changing)):
            program.add_entry("step_tile", gymnasium_rows.step_row, *given)
            _decide_first_values(program, reset, set_in_python)
        if not _must_start_again(subject, changing):
            return program
        set_by_reset = subject.set_by_reset


def _decide_first_values(
    program: Program, reset: Specialisation | None, set_in_python: Iterable[str] | None
) -> None:
    """Solves, until every attribute whose first value can be seen has room for it."""
    subject = program.subject
    while True:
        program.solve()
        if reset is None:
            needed = subject.set_by_reset.difference(set_in_python or ())
        else:
            read, assigned = first_values.effect_of(reset)
            needed = subject.set_by_reset & read
            if assigned is not None and not needed:
                needed = subject.set_by_reset - assigned
        if not needed:
            return
        for name in sorted(needed):
            subject.keep_first_value(name)
