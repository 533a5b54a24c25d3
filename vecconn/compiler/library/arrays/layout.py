"""The order in memory of a new array, which NumPy takes from the arrays that it was made from.

A program can see it: `reshape` and `ravel` give a view of one order and a copy of another.
"""

from collections.abc import Sequence

from vecconn.compiler.library.arrays.core import Shape, contiguous
from vecconn.compiler.library.primitives import dynamic, fold, joined, known
from vecconn.compiler.library.registry import Item, Value, outlined, unchecked
from vecconn.compiler.library.sequences import indices

# The shape and steps of an array whose order is to be followed.
Model = tuple[Shape, Shape]


@unchecked
def _is_in_c_order(steps: Shape) -> bool:
    for inner in indices(len(steps)):
        if not (known(steps[inner]) and abs(steps[inner]) <= 1):
            for outer in indices(inner):
                if 0 < abs(steps[outer]) < abs(steps[inner]):
                    return False
    return True


@outlined
def _sorted_steps(shape: Shape, models: Sequence[Model]) -> list[int]:
    """An axis moves inside a later one only if all models that have both agree."""
    inner_first: list[int] = []
    for axis in range(len(shape) - 1, -1, -1):
        place = len(inner_first)
        for position in range(len(inner_first) - 1, -1, -1):
            other = inner_first[position]
            votes = [
                abs(steps[axis]) < abs(steps[other])
                for sizes, steps in models
                if steps[axis] and steps[other] and sizes[axis] != 1 and sizes[other] != 1
            ]
            if not all(votes):
                break
            if votes:
                place = position
        inner_first.insert(place, axis)
    found, step = [0] * len(shape), 1
    for axis in inner_first:
        found[axis], step = step, step * shape[axis]
    return found


def _known_steps(shape: Shape, models: tuple[Model, ...]) -> Shape:
    return tuple(_sorted_steps(shape, models))


def _unpacked(steps: list[int], shape: Shape) -> Shape:
    found: Shape = ()
    for axis in indices(len(shape)):
        found = joined(found, (steps[axis],))
    return found


def following(shape: Shape, *models: Model) -> Shape:
    """The steps of a new array. A model's axes are its last, as in broadcasting."""
    aligned: tuple[Item, ...] = ()
    in_c_order = True
    for sizes, steps in models:
        extra = len(shape) - len(sizes)
        aligned = joined(aligned, ((joined((1,) * extra, sizes), joined((0,) * extra, steps)),))
        in_c_order &= _is_in_c_order(steps)
    if in_c_order:
        return contiguous(shape)
    if known(shape) and known(aligned):
        return fold(_known_steps, shape, aligned)
    return _unpacked(_sorted_steps(dynamic(shape), dynamic(aligned)), shape)


def of_operands(shape: Shape, operands: Value) -> Shape:
    """As a ufunc orders its result."""
    models: tuple[Item, ...] = ()
    for operand in operands:
        if len(operand.shape) > 1:
            models = joined(models, ((operand.shape, operand.steps),))
    return following(shape, *models)


def of_parts(shape: Shape, parts: Value) -> Shape:
    """As `np.concatenate` orders its result. The parts are a tuple or a list."""
    if len(shape) < 2:
        return contiguous(shape)
    if isinstance(parts, tuple):
        return of_operands(shape, parts)
    in_c_order = _is_in_c_order(parts[0].steps)
    if known(in_c_order) and in_c_order:  # Then so is every part, since they share a type.
        return contiguous(shape)
    return _unpacked(_sorted_steps(shape, [(part.shape, part.steps) for part in parts]), shape)


def of_copy(array: Value) -> Shape:
    """As `order="K"`, in which an axis that was broadcast goes innermost."""
    is_broadcast = False
    weights: Shape = ()
    for step in array.steps:
        is_broadcast |= known(step) and step == 0
        weights = joined(weights, (abs(step) + 1,))
    return following(array.shape, (array.shape, weights if is_broadcast else array.steps))


def fortran_if(array: Value, shape: Shape) -> Shape:
    """Fortran's order if the array is packed in that and not in C's."""
    if _is_in_c_order(array.steps) or array.is_contiguous() or not array.T.is_contiguous():
        return contiguous(shape)
    return contiguous(shape[::-1])[::-1]
