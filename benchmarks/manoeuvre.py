"""A projectile that steers, tracked by a switching filter and by the best single Kalman filter.

python benchmarks/manoeuvre.py [--flights 100] [--seed 0]

The single filter is the best of many, chosen on the very flights that it is scored on. The
switching filter is not tuned to them. filterpy, if installed, is timed on the same models.
"""

import argparse
import importlib.util

import numpy as np
from timing import measure

import latens as lt

STEP, N_STEPS, SETTLED = 0.2, 300, 10
GRAVITY, RADAR_SD = -9.81, 20.0


def flight(rng):
    """Positions under gravity, with two burns of 1 to 4 g, of 2 to 5 s, in any direction."""
    push = np.tile([0.0, GRAVITY], (N_STEPS, 1))
    for start in rng.integers(30, N_STEPS - 30, 2):
        angle, size = rng.uniform(0, 2 * np.pi), rng.uniform(10, 40)
        push[start : start + rng.integers(10, 25)] += size * np.array(
            [np.cos(angle), np.sin(angle)]
        )
    return STEP * np.cumsum(np.array([200.0, 300.0]) + STEP * push.cumsum(0), axis=0)


def falling(make, noise):
    """Gravity is a control on the upward velocity."""
    model = make(noise, RADAR_SD**2, axes=["x", "y"])
    control = GRAVITY * (np.array(model.states) == "velocity_y")
    return model.replace(control=control).discretised(STEP)


def with_filterpy(rng):
    from filterpy.kalman import (
        IMMEstimator,
        KalmanFilter,
        MerweScaledSigmaPoints,
        UnscentedKalmanFilter,
    )

    y = flight(rng) + rng.normal(0, RADAR_SD, (N_STEPS, 2))
    start = {"initial_mean": [0, 0, 200, 300], "initial_covariance": 400, "control": None}
    modes = [falling(lt.constant_velocity, noise).replace(**start) for noise in (10, 1000)]
    moves, noise = modes[1].transition, modes[1].process_noise
    polar = np.column_stack([np.hypot(y[:, 0] + 3e3, y[:, 1]), np.arctan2(y[:, 1], y[:, 0] + 3e3)])

    def begin(peer, model, errors):
        peer.x, peer.P = model.initial_mean.copy(), model.initial_covariance.copy()
        peer.F, peer.Q, peer.H, peer.R = moves, model.process_noise, model.observation, errors
        return peer

    def follow(peer, readings):
        for reading in readings:
            peer.predict()
            peer.update(reading)
        return peer.x[:2]

    def radar(x):
        east = x[..., 0] + 3e3
        return np.array([np.hypot(east, x[..., 1]), np.arctan2(x[..., 1], east)]).T

    def their_switching():
        peers = [begin(KalmanFilter(4, 2), own, own.observation_noise) for own in modes]
        return follow(IMMEstimator(peers, [0.5, 0.5], switching.transition), y)

    def their_sigma():
        points = MerweScaledSigmaPoints(4, 1, 2, 0)
        peer = UnscentedKalmanFilter(4, 2, STEP, radar, lambda x, dt: moves @ x, points)
        return follow(begin(peer, modes[1], np.diag([400, 1e-5])), polar)

    def tracked():
        tracker = lt.Tracker(modes[1])
        return [tracker.step(reading) for reading in y][-1].mean[:2]

    switching = lt.SwitchingGaussian(modes)
    sigma = lt.NonlinearGaussian(
        lambda x: x @ moves.T, noise, radar, [400, 1e-5], [0, 0, 200, 300], 400
    )
    print("\n| µs a step | latens | filterpy | last positions differ by, m |\n|---|---|---|---|")
    for name, ours, theirs in (
        ("switching", lambda: switching.filter(y).means[-1, :2], their_switching),
        ("sigma points", lambda: sigma.filter(polar).means[-1, :2], their_sigma),
        (
            "Kalman tracker",
            tracked,
            lambda: follow(begin(KalmanFilter(4, 2), modes[1], 400 * np.eye(2)), y),
        ),
    ):
        (a, own), (b, other) = measure(ours), measure(theirs)
        times = " | ".join(f"{1e6 * seconds / N_STEPS:.1f}" for seconds in (own, other))
        print(f"| {name} | {times} | {abs(a - b).max():.1g} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    truth = np.array([flight(rng) for _ in range(options.flights)])
    y = lt.Sequences(truth + rng.normal(0, RADAR_SD, truth.shape), np.ones(truth.shape[:2]))

    def errors(model, verb):
        found = getattr(model, verb)(y).means[:, :2].reshape(truth.shape)
        return ((found - truth)[:, SETTLED:] ** 2).sum(2).mean(1)

    makers = (lt.constant_velocity, lt.constant_acceleration)
    singles = [falling(make, noise) for make in makers for noise in np.logspace(-1, 4, 31)]
    modes = {"coast": falling(makers[0], 0.1), "burn": falling(makers[1], 300)}
    print("| RMS error, m | best single | switching | flights won |\n|---|---|---|---|")
    for verb in ("filter", "smooth"):
        best = min((errors(model, verb) for model in singles), key=np.mean)
        ours = errors(lt.SwitchingGaussian(modes), verb)
        sizes = " | ".join(f"{own.mean() ** 0.5:.1f}" for own in (best, ours))
        print(f"| {verb} | {sizes} | {(ours < best).sum()} of {len(best)} |")
    if importlib.util.find_spec("filterpy"):
        with_filterpy(rng)


if __name__ == "__main__":
    main()
