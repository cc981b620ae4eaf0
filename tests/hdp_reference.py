"""The sticky HDP-HMM's generative process, written without any of the library's sampling."""

import numpy as np
from scipy import stats

from latens.arrays import read_only
from latens.emissions.base import Bundle
from latens.hdp.columns import DirichletCategorical, GammaPoisson, NormalGamma
from latens.hdp.conjugate import Joint
from latens.hdp.kernels.hierarchy import PRIOR
from latens.hdp.lines import NormalWishart

OFFSETS = np.array([0, 5, 8])
SCATTER, LINE = np.array([[1.0, 0.4], [0.4, 0.8]]), np.array([[0.2, 0.5, 0.0], [0.0, -0.2, 0.3]])


def prior_path(rng):
    """A path, the weights of its states and of the rest, and the settings."""
    alpha, kappa, gamma = settings = np.exp(rng.normal(*PRIOR.T))
    weights, rest, moves, path = [], 1.0, {}, []
    for t in range(OFFSETS[-1]):
        source = "first" if t in OFFSETS else path[-1]
        earlier = moves.setdefault(source, [])
        sizes = np.array([len(earlier), *((0, 1) if source == "first" else (kappa, alpha))])
        way = sizes.cumsum().searchsorted(rng.random() * sizes.sum())
        state = earlier[rng.integers(len(earlier))] if way == 0 else source
        if way == 2:
            state = int(np.searchsorted(np.cumsum(weights), rng.random()))
        if state == len(weights):
            left = rng.random() ** (1 / gamma)
            weights.append(rest * (1 - left))
            rest *= left
        earlier.append(state)
        path.append(state)
    return np.array(path), np.array([*weights, rest]), settings


def _counts(path, rng):
    return rng.poisson(rng.gamma(1.5, 1 / 0.4, (path.max() + 1, 2))[path]).astype(float)


def _symbols(path, rng):
    probs = rng.dirichlet([0.3, 0.5, 0.8], path.max() + 1)
    return (probs[path].cumsum(1)[:, :2] < rng.random((len(path), 1))).sum(1)


def _levels(path, rng):
    deviations = np.sqrt([1.0, 2.0] / rng.chisquare(3, (path.max() + 1, 2)))
    return rng.normal(rng.normal(0, deviations / np.sqrt([0.2, 0.5]))[path], deviations[path])


def _lines(path, rng, weight):
    """Rows [x, y], where x is the row before, if `weight` has places for it."""
    n_states, n_given = path.max() + 1, len(weight) - 1
    normals = rng.normal(size=(n_states, 4, 2)) @ np.linalg.cholesky(np.linalg.inv(SCATTER)).T
    roots = np.linalg.cholesky(np.linalg.inv(normals.mT @ normals))
    lines = LINE[:, : 1 + n_given] + roots @ (
        rng.normal(size=(n_states, 2, 1 + n_given)) / weight**0.5
    )
    rows = np.empty((len(path), n_given + 2))
    for t, state in enumerate(path):
        rows[t, :n_given] = ([1.0, -1.0] if t in OFFSETS else rows[t - 1, -2:])[:n_given]
        rows[t, -2:] = lines[state] @ [1, *rows[t, :n_given]] + roots[state] @ rng.normal(size=2)
    return rows


def _wishart(weight, has_gaps=False):
    weight, zeros = np.array(weight), np.zeros(2)
    given = (LINE[:, : len(weight)], np.diag(weight), SCATTER, 4, zeros, False, has_gaps)
    return NormalWishart(zeros, *given), lambda path, rng: _lines(path, rng, weight)


_POISSON = GammaPoisson(1.5, np.full(2, 0.4), False)
_CATEGORICAL = DirichletCategorical(np.array([0.3, 0.5, 0.8]), (0, 1, 2))
_DIAGONAL = NormalGamma(
    np.zeros(2), np.array([0.2, 0.5]), np.array([1.0, 2]), 3, np.zeros(2), False
)

FAMILIES = {
    "poisson": (_POISSON, _counts),
    "categorical": (_CATEGORICAL, _symbols),
    "diagonal": (_DIAGONAL, _levels),
    "full": _wishart([0.3]),
    "gappy": _wishart([0.3], has_gaps=True),
    "autoregressive": _wishart([0.5, 6.0, 8.0], has_gaps=True),
    "mixed": (
        Joint([_POISSON, _CATEGORICAL], ((0, 1), (2,))),
        lambda path, rng: Bundle([read_only(_counts(path, rng)), read_only(_symbols(path, rng))]),
    ),
}


def simulate(name, path, rng):
    """Rows for a path, under parameters from the prior."""
    rows = FAMILIES[name][1](path, rng)
    return rows if name == "mixed" else read_only(rows)


def log_marginal(name, rows):
    """log p(rows) in one state, as a product of the textbook's predictive densities."""
    total = 0.0
    for t, row in enumerate(rows):
        seen = rows[:t]
        if name == "poisson":
            total += stats.nbinom.logpmf(row, 1.5 + seen.sum(0), (0.4 + t) / (1.4 + t)).sum()
        elif name == "categorical":
            total += np.log(([0.3, 0.5, 0.8][row] + (seen == row).sum()) / (1.6 + t))
        elif name == "diagonal":
            weights = np.array([0.2, 0.5]) + t
            scatter = np.array([1, 2]) + (seen**2).sum(0) - seen.sum(0) ** 2 / weights
            scale = np.sqrt(scatter * (1 + 1 / weights) / (3 + t))
            total += stats.t.logpdf(row, 3 + t, seen.sum(0) / weights, scale).sum()
        else:
            weight = np.diag([0.5, 6.0, 8.0] if name == "autoregressive" else [0.3])
            line, x = LINE[:, : len(weight)], np.column_stack([np.ones(t + 1), rows[: t + 1, :-2]])
            gram, y = weight + x[:t].T @ x[:t], seen[:, -2:]
            fitted = np.linalg.solve(gram, weight @ line.T + x[:t].T @ y).T
            scatter = SCATTER + y.T @ y + line @ weight @ line.T - fitted @ gram @ fitted.T
            shape = scatter * (1 + x[t] @ np.linalg.solve(gram, x[t])) / (3 + t)
            total += stats.multivariate_t.logpdf(row[-2:], fitted @ x[t], shape, 3 + t)
    return total
