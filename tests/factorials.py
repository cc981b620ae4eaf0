"""Random factorial models, and their posteriors worked out the slow, obvious way."""

from functools import reduce
from itertools import product

import numpy as np
from scipy.special import logsumexp

import latens as lt


def random_model(rng, sizes, n_dims=2, *, full=False, own=False, zeros=False, scale=1.0):
    """`full` gives covariances, `own` gives state noise, and `zeros` forbids some moves."""

    def noise(*leading):
        roots = rng.normal(size=(*leading, n_dims, n_dims + 2)) * 0.4
        squares = roots @ roots.swapaxes(-1, -2)
        return squares if full else squares.diagonal(axis1=-2, axis2=-1)

    def rows(k):
        weights = rng.dirichlet(np.ones(k), k) + 2 * np.eye(k)
        weights = np.triu(weights) if zeros else weights
        return weights / weights.sum(1, keepdims=True)

    return lt.FactorialHMM(
        [np.eye(k)[0] if zeros else rng.dirichlet(np.ones(k)) for k in sizes],
        [rows(k) for k in sizes],
        [scale * rng.normal(size=(k, n_dims)) for k in sizes],
        noise(),
        offset=rng.normal(size=n_dims),
        state_noise=[noise(k) for k in sizes] if own else None,
    )


def with_gaps(rng, y, share=0.2):
    return np.where(rng.random(y.shape) < share, np.nan, y)


class Flat:
    """Forward and backward in logarithms on the product matrix, for one sequence."""

    def __init__(self, model, y):
        y = np.reshape(y, (-1, model.n_dims))
        self.states = np.array(list(product(*map(range, model.n_states))))
        self.ones = np.hstack(
            [np.eye(k)[s] for k, s in zip(model.n_states, self.states.T, strict=True)]
        )

        def square(noise):
            return np.diag(noise) if noise.ndim == 1 else noise

        shape = len(y), len(self.states)
        evidence, self.parts = np.zeros(shape), np.zeros((*shape, model.n_chains, model.n_dims))
        for j, state in enumerate(self.states):
            means = np.array([np.atleast_1d(model.means[m][k]) for m, k in enumerate(state)])
            own = np.zeros((*means.shape, model.n_dims))
            if model.state_noise:
                own = np.array([square(model.state_noise[m][k]) for m, k in enumerate(state)])
            covariance = square(model.noise) + own.sum(0)
            for t, row in enumerate(y):
                seen = ~np.isnan(row)
                residual, kept = (
                    (row - model.offset - means.sum(0))[seen],
                    covariance[seen][:, seen],
                )
                pull = np.linalg.solve(kept, residual)
                evidence[t, j] = -(residual @ pull + np.linalg.slogdet(2 * np.pi * kept)[1]) / 2
                self.parts[t, j] = means + own[:, :, seen] @ pull
        with np.errstate(divide="ignore"):
            first, moves = (
                np.log(reduce(np.kron, own)) for own in (model.initial, model.transition)
            )
        past, best, future = [first + evidence[0]], first + evidence[0], [np.zeros(shape[1])]
        for t in range(1, len(y)):
            past.append(logsumexp(past[-1][:, None] + moves, 0) + evidence[t])
            best = (best[:, None] + moves).max(0) + evidence[t]
            future.insert(0, logsumexp(moves + evidence[-t] + future[0], 1))
        past, future = np.array(past), np.array(future)
        self.evidence, self.log_likelihood, self.best = evidence, logsumexp(past[-1]), best.max()
        self.filtered = np.exp(past - logsumexp(past, 1, keepdims=True))
        self.smoothed = np.exp(past + future - self.log_likelihood)
        pairs = past[:-1, :, None] + moves + (evidence + future)[1:, None] - self.log_likelihood
        self.moves = np.exp(pairs).sum(0)

    def marginals(self, joint):
        """(T, M, most K)"""
        return np.einsum("tj,jmk->tmk", joint, np.eye(self.states.max() + 1)[self.states])

    def contributions(self, joint):
        return np.einsum("tj,tjmd->tmd", joint, self.parts)


def switches(levels, deviation, stay=0.99, **options):
    """Binary chains that add nothing or their level."""
    n, moves = len(levels), [[stay, 1 - stay], [1 - stay, stay]]
    means = [[0 * level, level] for level in np.asarray(levels, float)]
    return lt.FactorialHMM([[0.5, 0.5]] * n, [moves] * n, means, deviation**2, **options)
