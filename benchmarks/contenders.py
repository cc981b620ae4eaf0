"""The four timed tasks, as latens, hmmlearn and dynamax each do them best.

Each contender maps a task's name to a call without arguments. The calls return the
log-likelihood, the smoothed probabilities, the best path, and the transition matrix after
EM_ITERATIONS iterations from the true parameters. The libraries' priors differ, so EM's answers
are compared after one step of maximum likelihood, under the name "EM check".
"""

import logging
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother
from hmmlearn import hmm
from problems import N_SYMBOLS

import latens as lt

EM_ITERATIONS = 5

jax.config.update("jax_enable_x64", True)
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def latens_tasks(problem):
    """Also returns a function that scores a path."""
    family = {"gaussian": lt.Gaussian, "poisson": lt.Poisson, "categorical": lt.Categorical}
    emission = family[problem.shape.family](**problem.parameters)
    model = lt.HMM(problem.initial, problem.transition, emission)
    y = lt.Sequences(list(problem.y)) if len(problem.y) > 1 else problem.y[0]
    tasks = {
        "log-likelihood": lambda: model.log_likelihood(y),
        "smooth": lambda: model.smooth(y).probs,
        "viterbi": lambda: model.viterbi(y).states,
        "EM": lambda: model.fit(y, max_iter=EM_ITERATIONS, tol=0).model.transition,
        "EM check": lambda: model.fit(y, max_iter=1, prior=0).model.transition,
    }
    return tasks, lambda path: model.log_joint(y, path)


def hmmlearn_tasks(problem, implementation="scaling"):
    shape, parameters = problem.shape, problem.parameters
    y = problem.y.reshape(-1, shape.n_dims)
    lengths = [shape.length] * shape.n_sequences

    def build(iterations=EM_ITERATIONS):
        options = {
            "n_components": shape.n_states,
            "implementation": implementation,
            "init_params": "",
            "n_iter": iterations,
            "tol": -np.inf,
        }
        if shape.family == "gaussian":
            model = hmm.GaussianHMM(covariance_type="diag", **options)
            model.means_, model.covars_ = parameters["means"], parameters["variances"]
        elif shape.family == "poisson":
            model = hmm.PoissonHMM(**options)
            model.lambdas_ = parameters["rates"]
        else:
            model = hmm.CategoricalHMM(n_features=N_SYMBOLS, **options)
            model.emissionprob_ = parameters["probs"]
        model.startprob_, model.transmat_ = problem.initial, problem.transition
        return model

    model = build()
    return {
        "log-likelihood": lambda: model.score(y, lengths),
        "smooth": lambda: model.predict_proba(y, lengths),
        "viterbi": lambda: model.predict(y, lengths),
        "EM": lambda: build().fit(y, lengths).transmat_,
        "EM check": lambda: build(1).fit(y, lengths).transmat_,
    }


def _log_densities(parameters, y):
    if "means" in parameters:
        variances = parameters["variances"]
        squares = ((y[:, None] - parameters["means"]) ** 2 / variances).sum(-1)
        return -0.5 * (squares + jnp.log(2 * jnp.pi * variances).sum(-1))
    if "rates" in parameters:
        rates = parameters["rates"]
        log_factorials = jax.scipy.special.gammaln(y + 1.0).sum(-1, keepdims=True)
        return y @ jnp.log(rates).T - rates.sum(-1) - log_factorials
    return jnp.log(parameters["probs"]).T[y[:, 0]]


def _maximize(parameters, weights, y):
    totals = weights.sum(0)[:, None]
    if "probs" in parameters:
        return {"probs": jax.ops.segment_sum(weights, y[:, 0], N_SYMBOLS).T / totals}
    means = weights.T @ y / totals
    if "rates" in parameters:
        return {"rates": means}
    return {"means": means, "variances": weights.T @ y**2 / totals - means**2}


def _each(infer, sequences):
    if len(sequences) == 1:
        return jax.tree.map(lambda leaf: leaf[None], infer(sequences[0]))
    return jax.vmap(infer)(sequences)


def dynamax_em(start, data, densities, maximize):
    """A call that runs so many jitted iterations. `densities` gives (sequences, T, K)."""

    @jax.jit
    def step(model, data):
        posterior = _each(partial(hmm_smoother, *model[:2]), densities(model[2], data))
        counts = posterior.trans_probs.sum(0)
        emission = maximize(model[2], posterior.smoothed_probs.reshape(-1, len(counts)), data)
        initial = posterior.smoothed_probs[:, 0].mean(0)
        return initial, counts / counts.sum(1, keepdims=True), emission

    def run(iterations):
        model = start
        for _ in range(iterations):
            model = step(model, data)
        return jax.block_until_ready(model)[1]

    return run


def dynamax_tasks(problem):
    """dynamax's own recursions, jitted together with lean emissions and M-steps.

    This spares it the distribution objects of its model classes, and the compilation that
    `fit_em` repeats on each call.
    """
    y = jnp.asarray(problem.y)
    model = jax.tree.map(jnp.asarray, (problem.initial, problem.transition, problem.parameters))

    def over_sequences(infer):
        def run(model, y):
            return _each(lambda own: infer(*model[:2], _log_densities(model[2], own)), y)

        return run

    def densities(parameters, y):
        return jax.vmap(partial(_log_densities, parameters))(y)

    def maximize(parameters, weights, y):
        return _maximize(parameters, weights, y.reshape(len(weights), -1))

    em = dynamax_em(model, y, densities, maximize)
    score = jax.jit(over_sequences(lambda *parts: hmm_filter(*parts).marginal_loglik))
    smooth = jax.jit(over_sequences(lambda *parts: hmm_smoother(*parts).smoothed_probs))
    decode = jax.jit(over_sequences(hmm_posterior_mode))
    return {
        "log-likelihood": lambda: score(model, y).block_until_ready(),
        "smooth": lambda: smooth(model, y).block_until_ready(),
        "viterbi": lambda: decode(model, y).block_until_ready(),
        "EM": lambda: em(EM_ITERATIONS),
        "EM check": lambda: em(1),
    }
