"""Random linear-Gaussian models, and a reference that conditions their joint Gaussian exactly."""

import math
from fractions import Fraction

import numpy as np

import latens as lt

FLAT = Fraction(10) ** 120
"""Stands in for an infinite variance."""


def random_covariance(rng, size, rank=None):
    root = rng.normal(size=(size + 2 if rank is None else rank, size))
    return root.T @ root / max(len(root), 1)


def random_model(rng, n, p, radius=0.9, **changes):
    moves = rng.normal(size=(n, n))
    arguments = {
        "transition": moves * radius / abs(np.linalg.eigvals(moves)).max(),
        "process_noise": random_covariance(rng, n),
        "observation": rng.normal(size=(p, n)),
        "observation_noise": random_covariance(rng, p),
        "initial_mean": rng.normal(size=n),
        "initial_covariance": random_covariance(rng, n),
    }
    return lt.LinearGaussian(**(arguments | changes))


def with_gaps(y, rng, rows=0.15, cells=0.15):
    is_gap = (rng.random(y.shape) < cells) | (rng.random((len(y), 1)) < rows)
    return np.where(is_gap, np.nan, y)


def _exact(values):
    convert = np.frompyfunc(lambda v: FLAT if v == np.inf else Fraction(v), 1, 1)
    return convert(np.asarray(values, float))


def _rounded(covariance):
    is_flat = covariance.diagonal() > FLAT / 10**60
    finite = np.where(is_flat[:, None] | is_flat, 0, covariance).astype(float)
    return finite + np.diag(np.where(is_flat, np.inf, 0))


def rational(model, y, inputs=None):
    """The log-likelihood, then (means, covariances) filtered and smoothed, with no rounding.

    The states and noises of all steps form one Gaussian, which is conditioned value by value.
    """
    n_steps, n, p = len(y), model.n_states, len(model.column_names)
    size = n + p

    def at(name, t, axes=2):
        values = getattr(model, name)
        return _exact(values[t] if values.ndim > axes else values)

    mean, joint = _exact(np.zeros(n_steps * size)), _exact(np.zeros((n_steps * size,) * 2))
    total, filtered = 0.0, []
    for t in range(n_steps):
        x, e = slice(t * size, t * size + n), slice(t * size + n, (t + 1) * size)
        joint[e, e] = at("observation_noise", t)
        if t == 0:
            mean[x], joint[x, x] = _exact(model.initial_mean), _exact(model.initial_covariance)
        else:
            before, moves = slice(x.start - size, x.stop - size), at("transition", t)
            mean[x] = moves @ mean[before]
            if inputs is not None:
                mean[x] += at("control", t) @ _exact(inputs[t])
            joint[x] = moves @ joint[before]
            joint[:, x] = joint[:, before] @ moves.T
            joint[x, x] += at("process_noise", t)
        own, sensors = slice(x.start, e.stop), np.hstack([at("observation", t), _exact(np.eye(p))])
        for i in np.flatnonzero(~np.isnan(y[t])):
            shared = joint[:, own] @ sensors[i]
            variance, error = sensors[i] @ shared[own], Fraction(y[t, i]) - sensors[i] @ mean[own]
            error -= 0 if model.offset is None else at("offset", t, 1)[i]
            if variance == 0:
                continue
            if variance < FLAT / 10**60:
                total -= (math.log(2 * math.pi * variance) + error**2 / variance) / 2
            mean, joint = (
                mean + shared * (error / variance),
                joint - np.outer(shared, shared / variance),
            )
        filtered.append((mean[x].astype(float), _rounded(joint[x, x])))
    blocks = [slice(t * size, t * size + n) for t in range(n_steps)]
    smoothed = [(mean[x].astype(float), _rounded(joint[x, x])) for x in blocks]
    return total, *(
        [np.array(own) for own in zip(*pairs, strict=True)] for pairs in (filtered, smoothed)
    )


def assert_same_moments(found, means, covariances, tolerance=1e-8):
    """Errors are measured in each variable's own deviation, so that small ones count too."""
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    is_known = np.isfinite(deviations)
    assert np.array_equal(np.isfinite(found.variances), is_known)
    deviations = np.where(is_known, deviations, 0)
    allowed = (
        tolerance * deviations
        + 1e-11 * abs(means).max(0, where=is_known, initial=0)
        + 1e-14 * abs(means).max()
    )
    assert (abs(found.means - means) <= allowed)[is_known].all()
    gaps = abs(np.nan_to_num(found.covariances) - np.nan_to_num(covariances))
    assert (gaps <= tolerance * deviations[:, None] * deviations[..., None] + 1e-45).all()
    assert np.array_equal(found.covariances, found.covariances.swapaxes(1, 2))


def by_statsmodels(model, y, inputs=None):
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    n, p = model.n_states, y.shape[1]
    peer = KalmanSmoother(p, n, n, tolerance=0)
    peer.bind(np.array(y))
    for name, own in (("design", model.observation), ("obs_cov", model.observation_noise)):
        peer[name] = own.copy() if own.ndim == 2 else np.moveaxis(own, 0, -1).copy()
    # There, entry t is the move out of step t.
    for name, own in (("transition", model.transition), ("state_cov", model.process_noise)):
        peer[name] = own.copy() if own.ndim == 2 else np.moveaxis(np.roll(own, -1, 0), 0, -1).copy()
    peer["selection"] = np.eye(n)
    if inputs is not None:
        peer["state_intercept"] = np.roll(inputs @ model.control.T, -1, 0).T
    if np.isinf(model.initial_covariance).any():
        peer.initialize_diffuse()
    else:
        peer.initialize_known(model.initial_mean.copy(), model.initial_covariance.copy())
    return peer.smooth()


def awkward_problem(rng):
    """A small model and data, with any mix of singular noise, flat or vast priors, and units."""
    n, p, n_steps = rng.integers(1, 4), rng.integers(1, 4), rng.integers(1, 7)

    def whole(*shape):
        return rng.integers(-2, 3, shape).astype(float)

    def covariance(size, *powers):
        # Whole numbers and powers of two keep a singular matrix exactly so.
        root = whole(rng.integers(0, size + 3), size)
        return root.T @ root * 2.0 ** rng.choice(powers)

    moves = whole(n, n) / 2 if rng.random() < 0.5 else np.triu(np.ones((n, n)))
    start = covariance(n, 0, 0, 20, 40, 60)
    if rng.random() < 0.4:
        is_flat = rng.random(n) < 0.7
        start = np.where(is_flat[:, None] | is_flat, 0, start) + np.diag(
            np.where(is_flat, np.inf, 0)
        )
    noise, looks, errors = covariance(n, 0, 0, -30), whole(p, n), covariance(p, 0, 0, -20, -40)
    states, columns = (
        2.0 ** (rng.integers(-40, 40, size) * (rng.random() < 0.5)) for size in (n, p)
    )
    model = lt.LinearGaussian(
        moves * states[:, None] / states,
        noise * np.outer(states, states),
        looks * columns[:, None] / states,
        errors * np.outer(columns, columns),
        whole(n) * states,
        start * np.outer(states, states),
    )
    calm = model.replace(initial_covariance=model.initial_covariance / 2.0**60)
    return model, with_gaps(calm.sample(n_steps, rng).observations, rng)
