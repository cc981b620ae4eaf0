"""Random models, awkward on purpose, and the small fixed ones that many tests share."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import latens as lt

FAMILIES = ["diagonal", "spherical", "full", "tied", "poisson", "categorical", "product"]
RICHER = (
    "mixture mixture-full mixture-tied student student-full negative-binomial gamma von-mises "
    "bernoulli binomial multinomial autoregressive autoregressive-full regression regression-tied "
    "bernoulli-regression poisson-regression blend"
).split()
N_INPUTS = 2
PATTERNS = ["dense", "sticky", "holes", "left-to-right", "ring", "sparse", "actions"]
STICKY = [[0.9, 0.1], [0.1, 0.9]]


def sticky(emission):
    return lt.HMM([0.5, 0.5], STICKY, emission)


def two_levels():
    states = np.repeat([0, 1, 0, 1], 50)
    return states, 5 * states + np.random.default_rng(0).normal(size=200)


def random_emission(family, k, rng, spread=2.0):
    d = int(rng.integers(2, 4))
    means, roots = spread * rng.normal(size=(k, d)), rng.normal(size=(k, d, d))
    covariances = roots @ roots.swapaxes(1, 2) / d + 0.3 * np.eye(d)
    if family in RICHER:
        return _richer_emission(family, means, covariances, rng)
    match family:
        case "diagonal":
            return lt.Gaussian(means, rng.uniform(0.3, 2, (k, d)))
        case "spherical":
            return lt.Gaussian(means, rng.uniform(0.3, 2, k))
        case "full":
            return lt.Gaussian(means, covariances=covariances)
        case "tied":
            return lt.Gaussian(means, covariances=covariances[0])
        case "poisson":
            return lt.Poisson(rng.uniform(0, 6 * spread, (k, d)) * (rng.random((k, d)) > 0.1))
        case "categorical":
            return lt.Categorical(with_zeros(rng.dirichlet(np.ones(5), k), 0.15, rng), "abcde")
    return lt.Product([random_emission(f, k, rng) for f in ("full", "categorical", "poisson")])


def _richer_emission(family, means, covariances, rng):
    (k, d), (name, _, kind) = means.shape, family.rpartition("-")
    sizes, slopes = rng.uniform(0.3, 2, (k, d)), rng.normal(size=(k, d, N_INPUTS))
    noise = {"full": {"covariances": covariances}, "tied": {"covariances": covariances[0]}}
    name, noise = (name, noise[kind]) if kind in noise else (family, {"variances": sizes})
    match name:
        case "mixture":
            centres = means[:, None] + 2.5 * np.array([[-1], [1]]) * rng.choice([-1, 1], (k, 1, d))
            spread = {"variances": rng.uniform(0.3, 2, centres.shape)}
            if kind in ("full", "tied"):
                pairs = np.stack([covariances, covariances[::-1]], axis=1)
                spread = {"covariances": pairs if kind == "full" else covariances}
            return lt.GaussianMixture(rng.dirichlet([8, 8], k), centres, **spread)
        case "student":
            return lt.StudentT(means, **noise, dof=rng.uniform(3, 6, k))
        case "negative-binomial":
            return lt.NegativeBinomial(np.exp(2 + means / 2), sizes / 4)
        case "gamma":
            return lt.Gamma(np.exp(means / 2), 3 * sizes, rng.uniform(0.05, 0.2, (k, d)))
        case "von-mises":
            return lt.VonMises(rng.uniform(-3, 3, (k, d)), 4 * sizes)
        case "bernoulli":
            return lt.Bernoulli(rng.uniform(0.05, 0.95, (k, 3 * d)))
        case "binomial":
            return lt.Binomial(rng.uniform(0.05, 0.95, (k, d)), 7)
        case "multinomial":
            return lt.Multinomial(rng.dirichlet(np.full(d + 2, 2), k), 12)
        case "autoregressive":
            return lt.Autoregressive(0.2 * rng.normal(size=(k, 2, d, d)), means, **noise)
        case "regression":
            return lt.GaussianRegression(slopes, means, **noise)
        case "bernoulli-regression":
            return lt.BernoulliRegression(1.5 * slopes, means / 2)
        case "poisson-regression":
            return lt.PoissonRegression(slopes / 3, 1 + means / 3)
    parts = ("autoregressive", "poisson-regression", "categorical", "von-mises")
    return lt.Product([random_emission(part, k, rng) for part in parts])


def with_zeros(probs, share, rng):
    kept = probs * ((rng.random(probs.shape) > share) | (probs == probs.max(-1, keepdims=True)))
    return kept / kept.sum(-1, keepdims=True)


def random_model(family, pattern, k, rng, spread=2.0):
    initial, transition = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    match pattern:
        case "sticky":
            transition = 0.97 * np.eye(k) + 0.03 * transition
        case "holes":
            initial, transition = with_zeros(initial, 0.5, rng), with_zeros(transition, 0.4, rng)
        case "left-to-right":
            initial, transition = np.eye(k)[0], 0.98 * np.eye(k) + 0.02 * np.eye(k, k=1)
            transition[-1, -1] = 1
        case "ring":
            transition = 0.8 * np.eye(k) + 0.2 * np.roll(np.eye(k), 1, axis=1)
        case "sparse":
            transition = sparse.csr_array(with_zeros(transition, 1 - 1.5 / k, rng))
        case "actions":
            transition = [transition, with_zeros(rng.dirichlet(np.ones(k), k), 0.5, rng), np.eye(k)]
        case "driven" | "driven-holes":
            allowed = with_zeros(transition, 0.4 * (pattern != "driven"), rng) > 0
            slopes = rng.normal(size=(k, k, N_INPUTS)) * (1 - np.eye(k))[:, :, None]
            intercepts = (rng.normal(size=(k, k)) / 2 - 2.5) * (1 - np.eye(k))
            transition = lt.LogisticTransition(intercepts, slopes, allowed=allowed)
        case "tabled" | "timed":
            jumps = transition * (1 - np.eye(k))
            durations = with_zeros(rng.dirichlet(np.ones(4), k), 0.2, rng)
            if pattern == "timed":
                durations = lt.NegativeBinomial(rng.uniform(2, 8, k), rng.uniform(0.05, 0.2, k))
            transition = lt.SemiMarkov(jumps / jumps.sum(1, keepdims=True), durations)
    return lt.HMM(initial, transition, random_emission(family, k, rng, spread))


def random_data(model, n_steps, rng, gaps=0.1):
    """Observations with gaps, and the actions or covariates if the model has any."""
    actions = rng.integers(3, size=n_steps) if model.actions else None
    if model.covariates:
        actions = rng.normal(size=(n_steps, N_INPUTS))
    y = model.sample(n_steps, rng, actions).observations
    y = y.astype(object if y.dtype.kind in "UO" else float)
    y[rng.random(y.shape) < gaps] = None
    return y, actions


def agreement(found, true):
    """The share of steps on which two labellings agree, after the best renaming."""
    table = np.zeros((found.max() + 1, true.max() + 1))
    np.add.at(table, (found, true), 1)
    return table[linear_sum_assignment(-table)].sum() / len(true)
