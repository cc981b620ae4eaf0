"""One EM iteration of the richer families, as each peer does it best.

Every function takes a latens model, only to read its parameters, and returns a call that runs
so many iterations and gives the transition matrix; or None if the peer lacks the family.
"""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from contenders import dynamax_em
from hmmlearn import hmm
from jax.scipy.special import digamma, gammaln, logsumexp, polygamma

import latens as lt


def hmmlearn(model, y, x):
    emission = model.emission
    if not isinstance(emission, lt.GaussianMixture | lt.Multinomial):
        return None

    def run(iterations):
        options = {"implementation": "scaling", "init_params": "", "tol": -np.inf}
        options |= {"n_components": model.n_states, "n_iter": iterations}
        if isinstance(emission, lt.Multinomial):
            peer = hmm.MultinomialHMM(n_trials=emission.n_trials, **options)
            peer.emissionprob_ = emission.probs
        else:
            peer = hmm.GMMHMM(n_mix=emission.n_components, covariance_type="diag", **options)
            peer.weights_, peer.means_ = emission.weights, emission.means
            peer.covars_, peer.n_features = emission.variances, emission.n_dims
            # Its start runs k-means even when nothing is to be initialised.
            peer._init = lambda *arguments: (peer._init_covar_priors(), peer._fix_priors_shape())
        peer.startprob_, peer.transmat_ = model.initial, model.transition
        return peer.fit(y).transmat_

    return run


def pomegranate(model, y, x):
    """It is optional, since it brings PyTorch. Its Student t is another distribution."""
    emission = model.emission
    if importlib.util.find_spec("pomegranate") is None:
        return None
    if not isinstance(emission, lt.Bernoulli | lt.Gamma):
        return None
    import torch
    from pomegranate import distributions
    from pomegranate.hmm import DenseHMM

    torch.set_default_dtype(torch.float64)

    def run(iterations):
        if isinstance(emission, lt.Bernoulli):
            states = [distributions.Bernoulli(torch.tensor(own)) for own in emission.probs]
        else:
            pairs = zip(emission.shapes, 1 / emission.scales, strict=True)
            states = [distributions.Gamma(*map(torch.tensor, pair)) for pair in pairs]
        edges, starts = torch.tensor(model.transition), torch.tensor(model.initial)
        peer = DenseHMM(
            states, edges, starts, max_iter=iterations, tol=0, check_data=False
        ).double()
        moves = peer.fit(torch.tensor(y[None], dtype=torch.float64)).edges.exp().numpy()
        return moves / moves.sum(1, keepdims=True)

    return run


def _mixture(emission, y, x):
    def components(p):
        squares = ((y[:, None, None] - p[1]) ** 2 / p[2]).sum(-1)
        return jnp.log(p[0]) - 0.5 * (squares + jnp.log(2 * jnp.pi * p[2]).sum(-1))

    def maximize(p, weights):
        shares = (weights[:, :, None] * jax.nn.softmax(components(p), -1)).reshape(len(y), -1)
        totals = shares.sum(0).reshape(p[0].shape)
        means, squares = ((shares.T @ y**n).reshape(p[1].shape) / totals[..., None] for n in (1, 2))
        return totals / totals.sum(1, keepdims=True), means, squares - means**2

    start = emission.weights, emission.means, emission.variances
    return start, lambda p: logsumexp(components(p), -1), maximize


def _distances(misses, covariances):
    """Squared Mahalanobis distances (T, K) of misses (T, K, D), and half the log-determinants."""
    roots = jnp.linalg.cholesky(covariances)
    white = jnp.einsum("kde,tke->tkd", jnp.linalg.inv(roots), misses)
    return (white**2).sum(-1), jnp.log(roots.diagonal(0, 1, 2)).sum(1)


def _student(emission, y, x):
    """The degrees of freedom stay fixed, which spares the peer their update."""
    dof, d = emission.dof, emission.n_dims

    def density(p):
        squares, sizes = _distances(y[:, None] - p[0], p[1])
        constants = gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * jnp.log(jnp.pi * dof)
        return constants - sizes - (dof + d) / 2 * jnp.log1p(squares / dof)

    def maximize(p, weights):
        precise = weights * (dof + d) / (dof + _distances(y[:, None] - p[0], p[1])[0])
        means = precise.T @ y / precise.sum(0)[:, None]
        scatter = _products(precise, y) - jnp.einsum("k,kd,ke->kde", precise.sum(0), means, means)
        return means, scatter / weights.sum(0)[:, None, None]

    return (emission.means, emission.covariances), density, maximize


def _products(weights, rows):
    outer = (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
    return (weights.T @ outer).reshape(-1, rows.shape[1], rows.shape[1])


def _line(emission, y, x):
    used = jnp.ones((len(y), 1))
    if isinstance(emission, lt.Autoregressive):
        x, used = jnp.roll(y, 1, 0), used.at[0].set(0)
    design = jnp.column_stack([jnp.ones(len(y)), x])
    n = design.shape[1]

    def density(p):
        squares, sizes = _distances(y[:, None] - jnp.einsum("kdp,tp->tkd", p[0], design), p[1])
        return used * (-0.5 * (squares + y.shape[1] * jnp.log(2 * jnp.pi)) - sizes)

    def maximize(p, weights):
        sums = _products(weights * used, jnp.hstack([design, y]))
        line = jnp.linalg.solve(sums[:, :n, :n], sums[:, :n, n:]).mT
        return line, (sums[:, n:, n:] - line @ sums[:, :n, n:]) / sums[:, :1, :1]

    line = np.concatenate([emission.intercepts[:, :, None], emission.coefficients], axis=2)
    return (line, emission.covariances), density, maximize


def _logistic(emission, y, x):
    """One Newton step, where dynamax's own class takes fifty of Adam."""
    design = jnp.column_stack([jnp.ones(len(y)), x])

    def maximize(p, weights):
        chances = jax.nn.sigmoid(design @ p.T)
        gradient = (weights * (y - chances)).T @ design
        curvature = _products(weights * chances * (1 - chances), design)
        return p + jnp.linalg.solve(curvature, gradient[..., None])[..., 0]

    line = np.column_stack([emission.intercepts, emission.coefficients[:, 0]])
    return line, lambda p: jax.nn.log_sigmoid((2 * y - 1) * (design @ p.T)), maximize


def _gamma(emission, y, x):
    logarithms = jnp.log(y)

    def density(p):
        shapes, rates = p
        constants = (shapes * jnp.log(rates) - gammaln(shapes)).sum(1)
        return logarithms @ (shapes - 1).T - y @ rates.T + constants

    def maximize(p, weights):
        means, logs = (weights.T @ own / weights.sum(0)[:, None] for own in (y, logarithms))
        shapes = p[0]
        for _ in range(3):
            error = jnp.log(shapes) - digamma(shapes) - jnp.log(means) + logs
            shapes = 1 / (1 / shapes + error / (shapes - shapes**2 * polygamma(1, shapes)))
        return shapes, shapes / means

    return (emission.shapes, 1 / emission.scales), density, maximize


def _bernoulli(emission, y, x):
    def density(p):
        return y @ jnp.log(p / (1 - p)).T + jnp.log1p(-p).sum(1)

    return emission.probs, density, lambda p, weights: weights.T @ y / weights.sum(0)[:, None]


def _multinomial(emission, y, x):
    def maximize(p, weights):
        counts = weights.T @ y
        return counts / counts.sum(1, keepdims=True)

    return emission.probs, lambda p: y @ jnp.log(p).T, maximize


_LEAN = {
    lt.GaussianMixture: _mixture,
    lt.StudentT: _student,
    lt.Autoregressive: _line,
    lt.GaussianRegression: _line,
    lt.BernoulliRegression: _logistic,
    lt.Gamma: _gamma,
    lt.Bernoulli: _bernoulli,
    lt.Multinomial: _multinomial,
}


def dynamax(model, y, x):
    """dynamax's recursions with lean emissions, which are faster than its own classes."""
    emission, make = model.emission, _LEAN.get(type(model.emission))
    if make is None:
        return None
    data = jax.tree.map(lambda own: jnp.asarray(own, float), (y, x))
    start = (model.initial, model.transition, make(emission, *data)[0])

    def density(parameters, data):
        return make(emission, *data)[1](parameters)[None]

    def maximize(parameters, weights, data):
        return make(emission, *data)[2](parameters, weights)

    return dynamax_em(jax.tree.map(jnp.asarray, start), data, density, maximize)
