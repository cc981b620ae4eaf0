"""Stochastic volatility on daily exchange rates, against the package `particles` 0.4.

That package needs NumPy 1, so it runs in an interpreter of its own:

    python benchmarks/particles_speed.py DATA --peer-python PEER/bin/python
"""

import argparse
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PHI, SIGMA, BETA = 0.97611, 0.16571, 0.64979
EXACT = -918.69
SCHEME, THRESHOLD = "systematic", 0.5
ROUNDS = {1000: 40, 100_000: 5}


class Volatility:
    def sample_initial(self, n, rng):
        return rng.normal(0, SIGMA / math.sqrt(1 - PHI**2), n)

    def sample_next(self, x, t, input, rng):
        return PHI * x + SIGMA * rng.standard_normal(len(x))

    def log_observation(self, y, x, t):
        return -0.5 * (math.log(2 * math.pi * BETA**2) + x + (y / BETA) ** 2 * np.exp(-x))


def ours(y, n, seed):
    import latens as lt

    pf = lt.ParticleFilter(Volatility(), n, seed, resampling=SCHEME, ess_threshold=THRESHOLD)
    return pf.filter(y).log_likelihood


def run_peer(feynman_kac, n):
    import particles

    smc = particles.SMC(feynman_kac, N=n, resampling=SCHEME, ESSrmin=THRESHOLD, collect="off")
    smc.run()
    return smc.logLt


def peer_own_model(y, n, seed):
    from particles import state_space_models as models

    np.random.seed(seed)  # noqa: NPY002
    model = models.StochVol(mu=2 * math.log(BETA), rho=PHI, sigma=SIGMA)
    return run_peer(models.Bootstrap(ssm=model, data=y), n)


def peer_same_model(y, n, seed):
    """The peer at its best: our NumPy model and NumPy's fastest generator, with no moments."""
    import particles

    model, rng = Volatility(), np.random.Generator(np.random.SFC64(seed))

    class Bare(particles.FeynmanKac):
        def M0(self, n):
            return model.sample_initial(n, rng)

        def M(self, t, previous):
            return model.sample_next(previous, t, None, rng)

        def logG(self, t, previous, x):
            return model.log_observation(y[t], x, t)

    return run_peer(Bare(len(y)), n)


CONTENDERS = {run.__name__: run for run in (ours, peer_own_model, peer_same_model)}


def timed(y, name, n, seed):
    start = time.perf_counter()
    score = CONTENDERS[name](y, int(n), int(seed))
    return time.perf_counter() - start, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds gbp_usd/")
    parser.add_argument("--peer-python", help="an interpreter that has particles 0.4")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    path = options.data / "gbp_usd" / "gbp_usd_1981_1985.csv"
    y = np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)
    y -= y.mean()
    if options.serve:
        # As in latens, freeing one large block spares NumPy's temporaries their page faults.
        np.empty(30 << 20, np.uint8)
        for line in sys.stdin:
            print(*timed(y, *line.split()), flush=True)
        return
    if options.peer_python is None:
        parser.error("--peer-python is required")
    command = [options.peer_python, __file__, options.data, "--serve"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def measure(name, n, seed):
            if name == "ours":
                return timed(y, name, n, seed)
            print(name, n, seed, file=peer.stdin, flush=True)
            return tuple(map(float, peer.stdout.readline().split()))

        print(f"{'particles':>9} {'':16} {'best ms':>8} {'ratio':>6}  log-likelihood ({EXACT})")
        for n, rounds in ROUNDS.items():
            runs = np.array([[measure(name, n, k) for name in CONTENDERS] for k in range(rounds)])
            best, scores = runs[..., 0].min(0), runs[..., 1]
            for name, seconds, own in zip(CONTENDERS, best, scores.T, strict=True):
                print(
                    f"{n:9,} {name:16} {seconds * 1e3:8.1f} {seconds / best[0]:6.1f}  "
                    f"mean {own.mean():.2f}, sd {own.std(ddof=1):.2f} over {rounds} seeds"
                )


if __name__ == "__main__":
    main()
