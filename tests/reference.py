"""Slow, obvious versions of the algorithms, which share no code with latens."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import latens as lt


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_densities(emission, y):
    """(T, K), from SciPy's distributions."""
    y = np.asarray(y).reshape(len(y), -1)
    if isinstance(emission, lt.Product):
        pairs = zip(emission.parts, emission.columns, strict=True)
        return sum(log_densities(part, y[:, columns]) for part, columns in pairs)
    if isinstance(emission, lt.Categorical):
        table = dict(zip(emission.symbols, log(emission.probs.T), strict=True))
        return np.array([table.get(symbol, np.zeros(emission.n_states)) for symbol in y[:, 0]])
    y = y.astype(float)
    if isinstance(emission, lt.Poisson):
        rates = emission.rates.reshape(emission.n_states, -1)
        return np.nansum(stats.poisson.logpmf(y[:, None], rates), axis=2)
    means = emission.means.reshape(emission.n_states, -1)
    out = np.zeros((len(y), emission.n_states))
    for seen in np.unique(~np.isnan(y), axis=0):
        rows = (~np.isnan(y) == seen).all(1)
        for k in range(emission.n_states if seen.any() else 0):
            covariance = emission.covariances[k][np.ix_(seen, seen)]
            out[rows, k] = stats.multivariate_normal.logpdf(
                y[rows][:, seen], means[k, seen], covariance
            )
    return out


def log_transitions(model, n_steps, actions=None):
    """The matrix of the move into each step."""
    matrices = [model.transition] if model.actions is None else model.transition
    dense = [log(m.toarray() if hasattr(m, "toarray") else m) for m in matrices]
    return [dense[0 if actions is None else actions[t]] for t in range(n_steps)]


def enumerate_paths(model, y, actions=None):
    """Every path, and the logarithm of its joint probability with `y`."""
    emitted, moves = log_densities(model.emission, y), log_transitions(model, len(y), actions)
    paths = np.array(list(itertools.product(range(model.n_states), repeat=len(y))))
    scores = log(model.initial)[paths[:, 0]] + emitted[0, paths[:, 0]]
    for t in range(1, len(y)):
        scores = scores + moves[t][paths[:, t - 1], paths[:, t]] + emitted[t, paths[:, t]]
    return paths, scores


def _log_sum(values, axis):
    return np.logaddexp.reduce(values, axis=axis)


def forward_backward(model, y, actions=None):
    """Everything about one possible sequence, in logarithms throughout."""
    emitted, moves = log_densities(model.emission, y), log_transitions(model, len(y), actions)
    n_steps, n_states = emitted.shape
    alpha, beta, steps = np.empty_like(emitted), np.zeros_like(emitted), np.empty(n_steps)
    best = predicted = log(model.initial)
    for t in range(n_steps):
        if t:
            predicted = _log_sum(alpha[t - 1][:, None] + moves[t], 0)
            best = (best[:, None] + moves[t]).max(0)
        best = best + emitted[t]
        steps[t] = _log_sum(predicted + emitted[t], 0)
        alpha[t] = predicted + emitted[t] - steps[t]
    counts = np.zeros((len(model.actions or [0]), n_states, n_states))
    for t in range(n_steps - 1, 0, -1):
        onward = moves[t] + (emitted[t] - steps[t] + beta[t])
        beta[t - 1] = _log_sum(onward, 1)
        counts[0 if actions is None else actions[t]] += np.exp(alpha[t - 1][:, None] + onward)
    smoothed = alpha + beta
    return SimpleNamespace(
        steps=steps,
        filtered=np.exp(alpha),
        smoothed=np.exp(smoothed - logsumexp(smoothed, axis=1, keepdims=True)),
        counts=counts,
        best=best.max(),
    )
