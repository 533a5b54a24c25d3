"""NumPy, one case a test. `G` is a 3 by 4 array of integers that lasts from call to call."""

import ast

import pytest
from judge import verdict

INDEXING = [
    "s.bytes[: 1 + k % 4][s.bytes > 0] = n; 0",
    "s.bytes[[0, k * 3]] = n; 0",
    "G[[0, k * 3], n] = [1, 2, 3][: 2 + k % 2]; 0",
    "G[[0, k * 3]] = [1, 2, 3, 4][: 3 + n % 2]; 0",
    "s.bytes[: 1 + k % 4][s.bytes > 0] = [[n]]; 0",
    "G[n, k]",
    "G[k], G[:, -1], G[1:, ::-2], G[None, ..., 1], G[k:n, n:], G[()]",
    "G[0, 0, n]",
    "G[x]",
    "for row in G: row[0] = 7\n[v for v in G[0]]",
    "G -= G[0]; 0",
    "G[1:] = G[:-1]; G[:, ::-1] += G * n; 0",
    "b = LARGE.copy(); b[1:] = b[:-1] + n; b += b[::-1]; b.T[k] = 0; b",
    "kept = np.array([G[0], G[1]]); G[:] = 7; kept",
    "old = s.reals; s.reals = s.reals + 1; (s.reals - old).sum()",
    "v = G[1]; s.maybe = v; v[0] += n; G[1, 1] = k; s.maybe.sum()",
    "G.flat[G.size + n] = 1; 0",
    "G.T.flat.copy(), np.concatenate([G.flat, s.reals.flat]), np.asarray(G.flat)",
    "np.einsum('ij,j->i', G, s.reals), np.einsum('ij,kj', G, G), np.einsum('ij->', G), np.einsum('ii', G[:, :3])",
    "np.einsum('i,ij,j', G[:, 0], G, s.reals), np.einsum('ij,ij->j', G, G[:1]), np.einsum('...j,j', G, s.reals)",
    "np.einsum('ij,j->i', G, s.reals[: n + 1])",
    "G.flat[k], list(G.T.flat), G.flat[1:4]",
    "G[G > n], G[[0, 2]], G[[0, 2], [k, 1]], G[:, [True, False, True, False]]",
    "G[G % 2 == 0] = n; G[[0, 0], 1] += 1; G[G[:, 0] > 0, 1:] = [1, 2, k]; 0",
    "c = np.arange(24).reshape(2, 3, 4); c[[0, 1], :, [k, 1]], c[:, [0, 2], 1], c[c[..., 0] > n]",
    "G[0][np.zeros(n * n, bool)]",
    "G[np.ix_([0, 2], [1, 3])], G[np.array([[0], [n]]), np.array([1, 2])]",
    "G[tuple(np.array([1, k]))], G[tuple(s.items[1:])], G[np.nonzero(G > 8)]",
    "s.bytes[s.bytes > 0] = 297 + n; 0",
    "s.bytes[0] = x * 10; 0",
    "a = np.zeros(2, np.int8); a[0] = np.int64(n * 50); a[1] = x; a",
    "s.bytes[:] = G[0] * 100; G[0] = s.reals; s.reals[:2] = [n, True]; 0",
    "G[0] = s.items[:n]; 0",
    "G.fill(x); np.fill_diagonal(G, n); np.add.at(G, ([0, 0], [1, 1]), 2); np.copyto(s.reals, n); 0",
    "np.take(G, [1, n]), G.take(k, axis=1), np.take_along_axis(G, np.array([[0], [1], [2]]), 1)",
    "np.unravel_index(n + 4, G.shape), np.ravel_multi_index((1, 2), (3, 4)), list(np.ndindex(2, 2))",
    "TABLE[n], LARGE[k, n], LARGE[:2, n], len(G), G.shape, G.size, G.ndim, G.dtype == np.int64, 5 in G",
]
ARITHMETIC = [
    "G + n, G * x, G / n, G // k, G % k, -G, ~G, abs(G - 5), G**2, 2 ** G[0], G > x, G & 3",
    "s.bytes + 100, s.bytes * s.reals, s.bytes + G[0], s.reals * x, s.reals * np.float64(x), s.bytes > -1",
    "s.bytes + (n + 254)",
    "G += x; 0",
    "s.reals /= 3; s.reals += G[0]; s.bytes -= 4; G //= 2; G <<= 1; 0",
    "G + np.arange(n)",
    "G[:, None] * G[:2] + (1, 2, 3, x), [1, 2] + TABLE[0], np.int64(n) == (3, 0)",
    "G ** k",
    "(G > 3) + (G > 5), (G > 3) * 2, (G > 3) ^ True, ~(G > n), np.logical_and(G, n)",
    "(G > 3) - (G > n)",
    "1 if G > n else 0",
    "bool(G[0, :1]), int(np.array(x)), G[0, 1].item(), G.tolist(), np.array(n) + 1, np.zeros(()) * G",
    "a = G * 2 + s.pets[0].hurt(); b = G + (G.fill(n) or 1) + G; a, b",
    "np.sqrt(s.reals), np.exp(G / 9), np.log(x), np.sin(s.reals), np.arctan2(G, x), np.tanh(n), np.arccos(x)",
    "np.maximum(G, x), np.minimum(n, k), np.sign(s.reals), np.floor(s.reals), np.rint(x), np.square(n)",
    "np.clip(G, 2, n + 9), np.clip(x, -1, 1), np.clip(s.reals[0], 0, 1), s.bytes.clip(-5, 300), G.clip(max=x)",
    "np.where(G > n, G, x), np.where(n > 0, 1, 2), np.where(s.reals > 0), np.where(s.bytes, s.bytes, 1)",
    "np.round(s.reals, 1), np.round(x), (G * 7).round(-1), round(np.float64(x), 1), round(s.reals[1])",
    "np.isnan(s.reals / n), np.isclose(x, 1.5), np.allclose(G, G + 1e-9), np.array_equal(G[0], (0, 1, 2, n))",
    "np.add(G, n, out=G), np.multiply.outer(s.items, [1, x]), np.nan_to_num(s.reals / n), np.mod(x, k)",
    "G.astype(np.float32), (s.reals * 99).astype(np.int8), G.astype(bool), s.reals.astype('int32')",
]
CREATION = [
    "np.array([n, k]), np.array([n, x]), np.array([[n > 0], [True]]), np.array([s.reals[0], 1.0]), np.array([])",
    "np.array(s.items), np.array([v for v in s.items if v > n]), np.array([[i, x] for i in range(n)])",
    "np.array([n if i else x for i in range(abs(k))]), np.array(STEPS), np.array(s.queue, np.float32)",
    "np.array([[1, 2], s.items[:n]])",
    "np.array([n * 100], np.int8)",
    "np.zeros((n, 2), int), np.ones(2, bool), np.full((2, 2), x), np.full(2, x, int), np.eye(2, k=k)",
    "np.zeros_like(G), np.full_like(s.reals, n), np.ones_like([x]), np.asarray(G) .sum(), np.identity(2)",
    "np.arange(n), np.arange(k, 5, 2), np.arange(0, 1, 0.3), np.linspace(0, x, 4), np.linspace(0, n, 3, False)",
    "np.meshgrid(s.items, [n, k]), np.indices((2, 2)), np.fromiter((v * 2 for v in s.items), float)",
]
SHAPING = [
    "[np.roll(G, k, axis) for axis in (0, 1)], np.roll(G, 1, n)",
    "G.reshape(2, -1), G.T, G.ravel(), G.flatten(), G.transpose(1, 0), np.swapaxes(G, 0, 1), G[:1].squeeze()",
    "G.reshape(n, -1)",
    "G.ravel()[0] = 50; G.T.ravel()[1] = 60; G[:, ::2].reshape(-1)[1] = 70; G[:, :2].reshape(-1)[3] = 80; 0",
    "np.pad(G, 1), np.pad(G, ((0, 1), (2, 0)), constant_values=n), np.pad(s.reals, (abs(n), 1), 'edge')",
    "np.pad(G, 4, 'wrap'), np.pad(G, 4, 'reflect'), np.pad(G, 4, 'symmetric')",
    "np.roll(G, n), np.roll(G, k, 1), np.roll(G, (1, n), (0, 1))",
    "np.rot90(G), np.rot90(G, n), np.flip(G), np.fliplr(G), np.flipud(G)",
    "np.rot90(G, k)[0, 0] = 99; 0",
    "np.concatenate([G[0], [x], s.items]), np.concatenate((G, G[:n])), np.concatenate([G, G], axis=None)",
    "np.concatenate([G[i] for i in range(n)])",
    "np.concatenate([G, G.T])",
    "np.stack([G, G * x], -1), np.vstack([G, s.reals]), np.hstack([n, G[0]]), np.column_stack([G[0], s.bytes])",
    "np.append(s.items, x), np.delete(G, k % 3, 0), np.tile(G[0], (2, 2)), np.repeat(G, 2, 0), np.repeat([1, 2], [abs(n), 1])",
    "np.diag(G), np.diag(s.items, k), np.trace(G), np.triu(G), np.tril(G, n), np.diff(G), np.expand_dims(G, 1)",
    "np.array_split(G, n, 1), np.array_split([n, k, 1], [1]), np.array(x, ndmin=2), G.nbytes",
    "np.split(G, n, 1), G.flatten('F'), G.T.ravel(order='F'), G.reshape(2, -1, order='F')",
    "np.split(G, 2, 1), np.broadcast_to(G[0], (2, 4)), np.atleast_2d(x), np.moveaxis(G[None], 0, -1)",
]
REDUCTIONS = [
    "G.sum(), G.sum(0), G.sum(-1, keepdims=True), s.bytes.sum(), (G > n).sum(), np.sum(s.items), s.reals.prod()",
    "G.max(), G.min(1), np.max([n, x]), G.argmax(), (G % 3).argmin(0), np.ptp(G), np.argmax(s.reals / n)",
    "G[:n].max()",
    "G.sum(axis=2)",
    "G.mean(), s.reals.mean(), G.mean(0), G.std(), np.var(s.reals, ddof=1), np.median(G), np.median(G, 1)",
    "(G > n).any(), (G > n).all(1), np.any([n, k]), np.count_nonzero(G), np.count_nonzero(G % 2, axis=0)",
    "G.cumsum(), np.cumsum(G, 0), np.cumprod(s.reals), np.maximum.accumulate(s.reals), np.add.reduce(G)",
    "np.arange(24).reshape(2, 3, 4).sum((0, 2)), np.sum([]), sum(G), max(s.reals), np.float32(x).sum()",
    "np.argwhere(G % 3 == n), np.nonzero(s.bytes), np.flatnonzero(G > 5), np.isin(G, [n, k])",
    "np.sort(s.reals), np.sort(G % 3, 0), np.argsort(s.reals), np.argsort(LARGE.ravel() % 3), np.argsort(G % 2, kind='stable')",
    "np.unique(G % 3), np.unique(G // k, return_counts=True), np.unique(s.bytes, True, True), np.unique(G % 2, axis=0)",
    "np.searchsorted(G[0], x), np.digitize(s.reals, [0, 1]), np.interp(x, [0, 2], [n, k]), np.bincount(G[0] % 2)",
    "G @ s.reals, G.T @ G, np.dot(G[0], G[1]), G[:, 0] @ G, np.outer(s.items, [x]), np.cross(G[0, :3], (n, k, 1))",
    "G @ G",
    "np.linalg.norm(G[0]), np.linalg.norm(s.reals, 1), np.linalg.norm(G, axis=1), np.linalg.norm([n, x], np.inf)",
    "a = np.array([[2.0, n], [x, 5]]); np.linalg.inv(a), np.linalg.solve(a, [1, k]), np.linalg.det(a)",
    "np.linalg.inv(np.array([[1.0, 2], [2.0**n, 2.0 ** (n + 1)]]))",
    "np.percentile(G, 30 + n), np.convolve(s.items, [1, x]), np.nanmax(s.reals), np.insert(G[0], 1, n)",
    "np.linalg.cholesky(np.eye(2) * n)",
]
DRAWS = [
    "rng.random(), rng.random(2), rng.random((2, 2), np.float32), rng.uniform(), rng.uniform(TABLE[0], 9)",
    "rng.uniform(n, k)",
    "rng.integers(5), rng.integers(-3, 9, 3), rng.integers(1, 6, endpoint=True), rng.integers(2**40), rng.integers([3, 9])",
    "rng.integers(n, k)",
    "rng.integers(9, dtype=np.int8), rng.integers(9, size=5, dtype=np.uint8), rng.integers(9, dtype=np.int32)",
    "rng.normal(), rng.normal(n, 2, (2, 2)), rng.standard_normal(3), rng.standard_normal(dtype=np.float32)",
    "rng.normal(0, x)",
    "rng.binomial(5, x)",
    "rng.binomial(200, 0.4, 3), rng.poisson(abs(x)), rng.poisson([1, 50]), rng.geometric(0.3), rng.exponential(2)",
    "rng.poisson(x)",
    "rng.beta(2, 3), rng.gamma(2, 3), rng.lognormal(), rng.laplace(), rng.triangular(0, 1, 3), rng.vonmises(0, 2)",
    "rng.gumbel(), rng.logistic(), rng.pareto(2), rng.weibull(2), rng.zipf(2), rng.standard_t(3), rng.chisquare(2)",
    "rng.negative_binomial(3, 0.5), rng.hypergeometric(5, 4, 3), rng.rayleigh(), rng.wald(1, 2), rng.standard_cauchy()",
    "rng.multinomial(9, [0.2, 0.3, 0.5]), rng.dirichlet([1, 2]), rng.multivariate_normal([0, x], np.eye(2))",
    "rng.choice(7), rng.choice([1, 5, x]), rng.choice(3, p=[0.2, 0, 0.8]), rng.choice(TABLE), rng.choice(s.items, 4)",
    "rng.choice(6, 4, replace=False), rng.choice(4, 3, False, (0.7, 0.1, 0.1, 0.1)), rng.choice(10_001, 300, False)[7]",
    "rng.choice(s.pets).legs, rng.choice(['a', 'b']) == 'a', rng.choice(list(Colour)), rng.choice(STEPS)",
    "rng.choice(n)",
    "rng.choice(2, p=[x, 0.3])",
    "rng.shuffle(s.items); rng.shuffle(G); rng.shuffle(s.pets); rng.permutation(4), rng.permutation(G), rng.permuted(G, axis=1)",
]


@pytest.mark.parametrize("case", INDEXING + ARITHMETIC + CREATION + SHAPING + REDUCTIONS + DRAWS)
def test_compiled_code_does_what_numpy_does(case):
    assert verdict(f"G = s.grid\n{case}") is None


LAYOUTS = [
    "T + 1, -T, T * T, T + T.copy(), T + G[:, 0], (G[0][:, None] + G[:, 0]) + T, np.where(T > 2, T, 0)",
    "T[: 2 + n % 2] * 2, np.rot90(G, n) + 1, np.rot90(G, n).astype(float), np.clip(T, 1, 5), abs(T[::-1])",
    "np.array(T[::2]), T.copy(), copy.copy(T), copy.deepcopy(T), np.array(np.broadcast_to(G[0], (2, 4)))",
    "T.copy('K'), G.copy(order='F'), C.copy('F'), T.reshape((2, 6), order='F') + 0",
    "np.zeros_like(T), np.full_like(T, 2, shape=(2, 5)), np.roll(T, 1, 0), np.roll(T, 1), np.pad(T, 1), np.pad(T[::2], 1, 'edge')",
    "np.concatenate([T, T]), np.hstack([T, T.copy()]), np.stack([T, T]), np.stack([T, T], -1), np.vstack([T] * (1 + n % 2))",
    "G[:, [0, 2]], T[[0, 2]], G[0][T % 4], T[T[:, 0] > 0], np.delete(G, 1, 1), np.delete(T, [0, 1], 1), np.delete(T, 1, 0)",
    "np.take(G, [0, 2], 1), np.take(G, T), np.take_along_axis(T, T % 3, 1), np.repeat(T, 2, 0), np.repeat(G, [1, 2, 1, 1], 1), np.tile(T, 2)",
    "np.sort(T), np.argsort(T), T.cumsum(0), np.diff(T), np.triu(T), T @ G, np.isin(T, [1, 2]), np.round(T / 3), np.argwhere(T)",
    "C + 1, C.sum(0), C.max(2), C.argmax(1), C.mean(1), np.array(C), C[[0, 1]], C[:, [0, 1]], C[:, :, [1, 0]], C.any(0)",
    "rng.permutation(T), rng.permutation(G, 1), rng.permuted(T), rng.permuted(C), rng.permuted(C, axis=1), rng.normal(T), rng.choice(T, 2), np.nan_to_num(T / 2), np.searchsorted(G[0], T), np.interp(T, G[0], G[1])",
]


@pytest.mark.parametrize("results", LAYOUTS)
def test_a_new_array_has_numpys_order_in_memory(results):
    """A write through `reshape` reaches the array only if that gave a view."""
    case = """G = s.grid; T = G.T; C = G.reshape(2, 3, 2).transpose(2, 0, 1)
def marked(r):
    r.reshape(-1)[0] = 77
    r.T.reshape(-1)[1] = 88
    np.moveaxis(r, 0, -1).reshape(-1)[2] = 99
    np.moveaxis(r, -1, 0).reshape(-1)[3] = 66
    return r
"""
    marked = (f"marked({ast.unparse(each)})" for each in ast.parse(results, mode="eval").body.elts)
    assert verdict(case + ", ".join(marked)) is None
