"""How often `fit_track` picks the model that made the data, and how well its 90% bands cover.

python benchmarks/tracking.py [repeats]
"""

import sys
from collections import Counter

import numpy as np

import latens as lt

AHEAD = 10
TRUTHS = {
    "level": lt.local_level(0.2),
    "velocity": lt.constant_velocity(0.01),
    "trend": lt.local_trend(1.0, 0.02),
    "acceleration": lt.constant_acceleration(1e-3),
}


def covered(moments, truth):
    return np.mean((moments.quantile(0.05)[:, 0] < truth) & (truth < moments.quantile(0.95)[:, 0]))


def trial(model, n, seed):
    """Every other trial has uneven times."""
    random = np.random.default_rng([n, seed])
    times = (random.exponential(size=n + AHEAD) if seed % 2 else np.ones(n + AHEAD)).cumsum()
    drawn = model.sample(n + AHEAD, random, times=times)
    y = drawn.observations[:, 0]
    fit = lt.fit_track(y[:n], times=times[:n])
    signal = fit.model.smooth(fit.data).signal
    ahead = fit.model.forecast(fit.data, future_times=times[n:]).observations
    shares = covered(signal, drawn.states[:n, 0]), covered(ahead, y[n:])
    return fit.kinds[0], *shares, fit.outliers.sum()


def main(repeats):
    print("| truth | rows | chosen | estimate covered | forecast covered | false outliers |")
    print("|---|---|---|---|---|---|")
    for n in (30, 100, 1000):
        for name, model in TRUTHS.items():
            kinds, now, later, wild = zip(
                *(trial(model, n, s) for s in range(repeats)), strict=True
            )
            chosen = ", ".join(f"{kind} {count}" for kind, count in Counter(kinds).most_common())
            shares = f"{np.mean(now):.0%} | {np.mean(later):.0%}"
            print(f"| {name} | {n} | {chosen} | {shares} | {sum(wild)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
