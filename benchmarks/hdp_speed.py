"""A Gibbs sweep of the HDP-HMM beside an EM step of the HMM with the true states.

Both have all threads to themselves, and start near the truth. A sweep's time includes its share
of the moves, and of recording draws.
"""

import time
import warnings

import numpy as np
from hdp_problems import problem

import latens as lt
from latens.hdp import fit as fitting

CASES = [
    (kind, n_states, n_steps)
    for kind in ("plane", "correlated", "fast", "poisson", "categorical", "autoregressive")
    for n_states, n_steps in ((3, 2000), (4, 20_000), (8, 10_000), (20, 20_000), (5, 300_000))
]


def seconds_each(run, count, clock):
    best = np.inf
    for _ in range(3):
        began = clock()
        run(count)
        best = min(best, clock() - began)
    return best / count


def compare(kind, n_states, n_steps, clock=time.perf_counter):
    truth, sample, name = problem(kind, n_states, n_steps, np.random.default_rng(n_steps))
    y, count = sample.observations, int(np.clip(2e7 / (n_steps * n_states), 40, 400))
    fit = lt.fit_hdp_hmm(y, name, runs=1, sweeps=20)
    sampler = fitting.Gibbs(fit._problem, fitting.MAX_STATES, None)
    sampler.init = lambda rng: dict(fit.draws.states[0])
    options = {"runs": 1, "thin": 4}
    sweep = seconds_each(lambda n: lt.mcmc.run(sampler, sweeps=n, **options), count, clock)
    step = seconds_each(lambda n: fit.model.fit(y, max_iter=n, tol=0), count, clock)
    print(
        f"| {kind} | {truth.n_states} | {n_steps:,} | {1e3 * sweep:.2f} | {1e3 * step:.2f} "
        f"| {sweep / step:.1f} |",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", lt.SamplingWarning)
    print("| Data | States | Steps | Sweep, ms | EM step, ms | Ratio |\n|---|---|---|---|---|---|")
    for case in CASES:
        compare(*case)
