"""Slow, obvious versions of the algorithms, which share no code with latens."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

import latens as lt


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def _joint_normal(y, means, covariances, dof=None):
    """Each row's density, over the columns that it has. `means` is (T or 1, K, D)."""
    out, gaps = np.zeros((len(y), len(covariances))), y[:, None] - means
    for seen in np.unique(~np.isnan(y), axis=0):
        rows = (~np.isnan(y) == seen).all(1)
        for k in range(len(covariances) if seen.any() else 0):
            matrix = covariances[k][np.ix_(seen, seen)]
            law = stats.multivariate_normal(None, matrix)
            law = law if dof is None else stats.multivariate_t(None, matrix, dof[k])
            out[rows, k] = law.logpdf(gaps[rows, k][:, seen])
    return out


def _by_column(emission, y, x):
    """(T, K, D) for the families whose columns are independent; otherwise None."""

    def grid(name):
        return getattr(emission, name).reshape(emission.n_states, -1)

    match emission:
        case lt.Poisson():
            return stats.poisson.logpmf(y, grid("rates"))
        case lt.Binomial():
            return stats.binom.logpmf(y, emission.n_trials, grid("probs"))
        case lt.NegativeBinomial():
            size = 1 / grid("dispersions")
            return stats.nbinom.logpmf(y, size, size / (size + grid("means")))
        case lt.VonMises():
            return stats.vonmises.logpdf(y, grid("concentrations"), grid("means"))
        case lt.Gamma():
            zeros = 0.0 if emission.zero_probs is None else grid("zero_probs")
            above = stats.gamma.logpdf(np.where(y == 0, 1, y), grid("shapes"), 0, grid("scales"))
            return np.where(y == 0, log(zeros), log(1 - zeros) + above)
        case lt.PoissonRegression():
            return stats.poisson.logpmf(y, np.exp(predictors(emission, x)))
        case lt.BernoulliRegression():
            return stats.bernoulli.logpmf(y, expit(predictors(emission, x)))
    return None


def predictors(emission, x):
    k, d = emission.n_states, emission.n_dims
    slopes = emission.coefficients.reshape(k, d, -1)
    return emission.intercepts.reshape(k, d) + np.einsum(
        "kdp,tp->tkd", slopes, x.reshape(len(x), -1)
    )


def _autoregressive(emission, y):
    k, d, order = emission.n_states, emission.n_dims, emission.order
    matrices, means = emission.coefficients.reshape(k, order, d, d), np.full((len(y), k, d), np.nan)
    for t in range(order, len(y)):
        terms = [matrices[:, lag] @ y[t - 1 - lag] for lag in range(order)]
        means[t] = emission.intercepts.reshape(k, d) + sum(terms)
    usable = ~np.isnan(means).any((1, 2))
    return _joint_normal(np.where(usable[:, None], y, np.nan), means, emission.covariances)


def _multinomial(emission, y):
    out = np.zeros((len(y), emission.n_states))
    for t, row in enumerate(y):
        seen = ~np.isnan(row)
        for k, probs in enumerate(emission.probs[:, seen] if seen.any() else []):
            out[t, k] = stats.multinomial.logpmf(row[seen], row[seen].sum(), probs / probs.sum())
    return out


def log_densities(emission, y, x=None):
    """(T, K), from SciPy's distributions."""
    y = np.asarray(y).reshape(len(y), -1)
    if isinstance(emission, lt.Product):
        pairs = zip(emission.parts, emission.columns, strict=True)
        return sum(log_densities(part, y[:, columns], x) for part, columns in pairs)
    if isinstance(emission, lt.Categorical):
        table = dict(zip(emission.symbols, log(emission.probs.T), strict=True))
        return np.array([table.get(symbol, np.zeros(emission.n_states)) for symbol in y[:, 0]])
    y = y.astype(float)
    if (columns := _by_column(emission, y[:, None], x)) is not None:
        return np.nansum(columns, axis=2)
    match emission:
        case lt.Multinomial():
            return _multinomial(emission, y)
        case lt.Autoregressive():
            return _autoregressive(emission, y)
        case lt.GaussianRegression():
            return _joint_normal(y, predictors(emission, x), emission.covariances)
        case lt.GaussianMixture():
            means = emission.means.reshape(*emission.weights.shape, -1)
            members = zip(means.swapaxes(0, 1), emission.covariances.swapaxes(0, 1), strict=True)
            each = np.array([_joint_normal(y, *member) for member in members])
            return logsumexp(each + log(emission.weights.T)[:, None], axis=0)
    means = emission.means.reshape(emission.n_states, -1)
    return _joint_normal(y, means, emission.covariances, getattr(emission, "dof", None))


def log_transitions(model, n_steps, inputs=None):
    """The matrix of the move into each step."""
    if isinstance(own := model.transition, lt.LogisticTransition):
        slopes = own.coefficients.reshape(own.n_states, own.n_states, -1)
        logits = own.intercepts + np.einsum("ijp,tp->tij", slopes, inputs.reshape(n_steps, -1))
        return log_softmax(np.where(own.allowed, logits, -np.inf), axis=2)
    matrices = [model.transition] if model.actions is None else model.transition
    dense = [log(m.toarray() if hasattr(m, "toarray") else m) for m in matrices]
    return [dense[inputs[t] if model.actions else 0] for t in range(n_steps)]


def _stays(durations, jumps, path):
    """The log-probability of a path's durations and jumps. The last stay is not over."""
    total = 0.0
    stays = [(state, len(list(steps))) for state, steps in itertools.groupby(path)]
    for (state, length), (following, _) in itertools.pairwise(stays):
        total += log(durations[state, length - 1 : length].sum() * jumps[state, following])
    state, length = stays[-1]
    return total + (0 if jumps[state, state] else log(durations[state, length - 1 :].sum()))


def enumerate_paths(model, y, inputs=None):
    """Every path, and the logarithm of its joint probability with `y`."""
    emitted = log_densities(model.emission, y, inputs)
    paths = np.array(list(itertools.product(range(model.n_states), repeat=len(y))))
    scores = log(model.initial)[paths[:, 0]] + emitted[np.arange(len(y)), paths].sum(1)
    if isinstance(own := model.transition, lt.SemiMarkov):
        table = own.durations
        if isinstance(table, lt.Emission):
            table = np.exp(log_densities(table, np.arange(2000.0))).T
        return paths, scores + [_stays(table, own.jumps, path) for path in paths]
    moves = log_transitions(model, len(y), inputs)
    for t in range(1, len(y)):
        scores = scores + moves[t][paths[:, t - 1], paths[:, t]]
    return paths, scores


def _log_sum(values, axis):
    return np.logaddexp.reduce(values, axis=axis)


def forward_backward(model, y, inputs=None):
    """Everything about one possible sequence, in logarithms throughout."""
    emitted, moves = (
        log_densities(model.emission, y, inputs),
        log_transitions(model, len(y), inputs),
    )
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
        counts[inputs[t] if model.actions else 0] += np.exp(alpha[t - 1][:, None] + onward)
    smoothed = alpha + beta
    return SimpleNamespace(
        steps=steps,
        filtered=np.exp(alpha),
        smoothed=np.exp(smoothed - logsumexp(smoothed, axis=1, keepdims=True)),
        counts=counts,
        best=best.max(),
    )
