"""Linear algebra on small arrays."""

import math

import numpy as np

from vecconn.compiler.library.arrays import core, elementwise, slow
from vecconn.compiler.library.arrays.core import Array, Shape, generate, kind_of, method
from vecconn.compiler.library.arrays.creation import as_array, promoted
from vecconn.compiler.library.primitives import cast, joined, refuse
from vecconn.compiler.library.registry import Item, Value, implements
from vecconn.compiler.library.sequences import indices


def _inner(length: int, cls: type, left: Item, right: Item) -> Value:
    total = cls(0)
    for position in range(length):
        total += cast(left(position), cls) * cast(right(position), cls)
    return total


def _multiply(a: Value, b: Value) -> Value:
    """Of matrices, or stacks of them."""
    length, cls = a.shape[-1], promoted(a.element, b.element)
    if length != b.shape[-2]:
        raise ValueError("the shapes of the matrices do not align")
    stack = elementwise.common_shape(a.shape[:-2], b.shape[:-2])
    left, right = a.broadcast(stack + a.shape[-2:]), b.broadcast(stack + b.shape[-2:])

    def item_at(index: Shape) -> Value:
        return _inner(
            length,
            cls,
            lambda k: left.at(core.replaced(index, len(index) - 1, k)),
            lambda k: right.at(core.replaced(index, len(index) - 2, k)),
        )

    return generate(joined(stack, (a.shape[-2], b.shape[-1])), cls, item_at)


def _product(a: Value, b: Value) -> Value:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul: an operand does not have enough dimensions")
    made = _multiply(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    rows, columns = 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)
    return core.unwrapped(made[..., rows, columns])


@method("__matmul__", np.matmul)
def matmul(a: Value, b: Value) -> Value:
    return _product(as_array(a), as_array(b))


@method("__rmatmul__")
def reflected_matmul(self: Value, other: Value) -> Value:
    return matmul(other, self)


@method("__imatmul__")
def matmul_in_place(self: Value, other: Value) -> Value:
    refuse("`@=` does not compile.", "Write `a[:] = a @ b`.")


@method("dot", np.dot)
def dot(a: Value, b: Value) -> Value:
    left, right = as_array(a), as_array(b)
    if left.ndim == 0 or right.ndim == 0:
        return left * right
    return _product(left, right) if right.ndim <= 2 else slow.by_numpy(np.dot, (left, right), ())


@implements(np.vdot)
def vdot(a: Value, b: Value) -> Value:
    return dot(np.ravel(a), np.ravel(b))


@implements(np.outer)
def outer(a: Value, b: Value) -> Value:
    return np.ravel(a)[:, None] * np.ravel(b)


@implements(np.cross)
def cross(a: Value, b: Value) -> Value:
    cls = promoted(as_array(a).element, as_array(b).element)
    u, v = as_array(a, cls), as_array(b, cls)
    core.require_known(u.shape[-1:] + v.shape[-1:], "the length of the vectors")
    if u.shape[-1:] != (3,) or v.shape[-1:] != (3,):
        if u.shape == v.shape == (2,):
            return np.asarray(u[0] * v[1] - u[1] * v[0])
        refuse("this compiles for vectors of 3, or two of 2.", "Write out the products.")
    parts: tuple[Item, ...] = ()
    for axis in indices(3):
        j, k = (axis + 1) % 3, (axis + 2) % 3
        parts = joined(parts, (u[..., j] * v[..., k] - u[..., k] * v[..., j],))
    return np.stack(parts, -1)


def _as_real(a: Value) -> Value:
    array = as_array(a)
    return array if kind_of(array.element) == "f" else array.astype(np.float64)


@implements(np.linalg.norm)
def norm(x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array = _as_real(x)
    core.require_known(ord, "the order of the norm")
    is_vector = array.ndim == 1 if axis is None else len(core.as_integers(axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return np.sqrt(np.sum(array * array, axis, keepdims=keepdims))
    if not is_vector or isinstance(ord, str):
        return slow.by_numpy(np.linalg.norm, (array, ord, axis, keepdims), ())
    sizes = abs(array)
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(sizes != 0, axis, array.dtype, keepdims=keepdims)
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


def _square(a: Value) -> Value:
    """A copy in float64, which NumPy too works in."""
    array = as_array(a)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise np.linalg.LinAlgError("The array must be a square matrix")
    if array.ndim > 2:
        refuse("this compiles for one matrix at a time.", "Loop over the matrices.")
    return array.astype(np.float64)


def _eliminate(matrix: Value, columns: Value) -> Value:
    """Gauss's, with the largest pivots, on a matrix and the columns beside it. The determinant."""
    determinant, size = np.float64(1), len(matrix)
    for step in range(size):
        pivot = step
        for row in range(step + 1, size):
            pivot = row if abs(matrix[row, step]) > abs(matrix[pivot, step]) else pivot
        if pivot != step:
            determinant = -determinant
            _swap_rows(matrix, step, pivot)
            _swap_rows(columns, step, pivot)
        determinant *= matrix[step, step]
        if matrix[step, step] == 0:
            return np.float64(0)
        for row in range(step + 1, size):
            factor = matrix[row, step] * (1 / matrix[step, step])
            _subtract_row(matrix, row, step, factor)
            _subtract_row(columns, row, step, factor)
    return determinant


def _swap_rows(matrix: Value, a: int, b: int) -> None:
    for column in range(matrix.shape[1]):
        matrix[a, column], matrix[b, column] = matrix[b, column], matrix[a, column]


def _subtract_row(matrix: Value, row: int, other: int, factor: Value) -> None:
    for column in range(matrix.shape[1]):
        matrix[row, column] -= factor * matrix[other, column]


@implements(np.linalg.det)
def determinant(a: Value) -> Value:
    matrix = _square(a)
    return cast(_eliminate(matrix, np.zeros((len(matrix), 0))), _as_real(a).element)


@implements(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    matrix, solution = _square(a), as_array(b).astype(np.float64)
    if solution.ndim > 2:
        refuse("this compiles for one system at a time.", "Loop over the systems.")
    if solution.ndim == 0 or len(solution) != len(matrix):
        raise ValueError("the shapes of the matrix and the values do not align")
    columns: Array = solution[:, None] if solution.ndim == 1 else solution
    _eliminate(matrix, columns)
    for row in range(len(matrix) - 1, -1, -1):
        if matrix[row, row] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for later in range(row + 1, len(matrix)):
            _subtract_row(columns, row, later, matrix[row, later])
        columns.part(row)[:] /= matrix[row, row]
    return solution.astype(promoted(_as_real(a).element, _as_real(b).element), copy=False)


@implements(np.linalg.inv)
def inverse(a: Value) -> Value:
    return solve(a, np.eye(len(_square(a)), dtype=_as_real(a).dtype))
