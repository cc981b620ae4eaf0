"""The Kalman tasks as statsmodels, dynamax and simdkalman each do them best.

Set-up and compilation are not timed. Results are converted no further than to NumPy arrays.
"""

import jax
import jax.numpy as jnp
import numpy as np
import simdkalman
from dynamax.linear_gaussian_ssm import lgssm_filter, lgssm_smoother
from dynamax.linear_gaussian_ssm.inference import make_lgssm_params
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

jax.config.update("jax_enable_x64", True)


def statsmodels_tasks(model, y, **method):
    """One object for each series and task, which keeps and works out only what the task needs."""

    def build(series, **settings):
        peer = kalman_smoother.KalmanSmoother(y.shape[2], model.n_states, **settings)
        peer.bind(series.copy())
        peer["design"], peer["obs_cov"] = model.observation, model.observation_noise
        peer["transition"], peer["state_cov"] = model.transition, model.process_noise
        peer["selection"] = np.eye(model.n_states)
        peer.initialize_known(model.initial_mean.copy(), model.initial_covariance.copy())
        for name, value in method.items():
            setattr(peer, name, value)
        return peer

    def moments(runs, name):
        means = [np.asarray(getattr(run, name)).T for run in runs]
        covariances = [np.asarray(getattr(run, f"{name}_cov")).T for run in runs]
        return means, covariances

    def smooth(peer):
        peer._filter()
        return peer._smooth()

    lean = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED
    wanted = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    scorers = [build(own, conserve_memory=kalman_filter.MEMORY_CONSERVE) for own in y]
    filters = [build(own, conserve_memory=lean) for own in y]
    smoothers = [build(own, smoother_output=wanted) for own in y]
    # The private calls skip the copying into a results object.
    return {
        "log-likelihood": lambda: (sum(peer.loglike() for peer in scorers),),
        "filter": lambda: moments([peer._filter() for peer in filters], "filtered_state"),
        "smooth": lambda: moments([smooth(peer) for peer in smoothers], "smoothed_state"),
    }


def dynamax_tasks(model, y):
    """It has no gaps, so a missing value is made a zero that no state bears on."""
    is_seen, p = ~np.isnan(y), y.shape[2]
    looks, errors, axis = model.observation, model.observation_noise, None
    if not is_seen.all():
        both = is_seen[..., None] & is_seen[..., None, :]
        looks, errors, axis = looks * is_seen[..., None], np.where(both, errors, np.eye(p)), 0
    surplus = 0.5 * np.log(2 * np.pi) * (~is_seen).sum()
    fixed = (model.initial_mean, model.initial_covariance, model.transition, model.process_noise)
    arguments = [*map(jnp.asarray, (np.nan_to_num(y), looks, errors, *fixed))]

    def task(run, *names):
        def one(values, looks, errors, *fixed):
            result = run(make_lgssm_params(*fixed, looks, errors), values)
            return [getattr(result, name) for name in names]

        axes = (0, axis, axis, None, None, None, None)
        own = arguments
        if len(y) == 1:
            own = [a if at is None else a[0] for a, at in zip(arguments, axes, strict=True)]
        compiled = jax.jit(one if len(y) == 1 else jax.vmap(one, axes))
        return lambda: [np.asarray(part) for part in compiled(*own)]

    score = task(lgssm_filter, "marginal_loglik")
    return {
        "log-likelihood": lambda: (score()[0].sum() + surplus,),
        "filter": task(lgssm_filter, "filtered_means", "filtered_covariances"),
        "smooth": task(lgssm_smoother, "smoothed_means", "smoothed_covariances"),
    }


def simdkalman_tasks(model, y):
    peer = simdkalman.KalmanFilter(
        model.transition, model.process_noise, model.observation, model.observation_noise
    )
    start = {"initial_value": model.initial_mean, "initial_covariance": model.initial_covariance}
    # It leaves out the normal density's constant.
    constant = 0.5 * np.log(2 * np.pi) * (~np.isnan(y)).sum()

    def run(**wanted):
        return peer.compute(y, 0, observations=False, **start, **({"smoothed": False} | wanted))

    def moments(result):
        return result.states.mean, result.states.cov

    return {
        "log-likelihood": lambda: (
            run(states=False, log_likelihood=True).log_likelihood.sum() - constant,
        ),
        "filter": lambda: moments(run(filtered=True).filtered),
        "smooth": lambda: moments(run(smoothed=True).smoothed),
    }


def peers_for(model, y):
    is_missing = np.isnan(y)
    peers = {"s": statsmodels_tasks(model, y), "d": dynamax_tasks(model, y)}
    peers["su"] = statsmodels_tasks(model, y, filter_univariate=True)
    # simdkalman drops the whole of a row that is partly missing.
    if len(y) > 1 and (is_missing.any(2) == is_missing.all(2)).all():
        peers["k"] = simdkalman_tasks(model, y)
    return peers
