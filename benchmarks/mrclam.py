"""Monte Carlo localisation with default settings, on real logs and on simulated robots.

    python benchmarks/mrclam.py DATA [--parts whole cuts simulated]

The true poses serve only to score the results.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np

from latens.robot.monte_carlo import MonteCarloLocalizer

SETTLING, NEAR, HELD = 60, 0.5, 5
"""A robot is back once it stays within NEAR metres for HELD seconds."""


def errors(track, truth):
    return np.hypot(*(track.means[:, :2] - truth[:, 1:3]).T)


def rmse(track, truth):
    return np.sqrt(np.mean(errors(track, truth)[truth[:, 0] >= truth[0, 0] + SETTLING] ** 2))


def coverage(track, truth):
    """The share of true positions within the 95% ellipse."""
    gaps = (track.means[:, :2] - truth[:, 1:3])[..., None]
    return np.mean(gaps.mT @ np.linalg.solve(track.covariances[:, :2, :2], gaps) < 5.99)


def whole(landmarks, odometry, readings, truth, n_seeds):
    for verb in ("filter", "smooth"):
        scores = []
        for seed in range(n_seeds):
            run = getattr(MonteCarloLocalizer(landmarks, rng=seed), verb)
            start = time.perf_counter()
            track = run(odometry, readings, truth[:, 0])
            scores.append((time.perf_counter() - start, rmse(track, truth), coverage(track, truth)))
        seconds, found, covered = np.transpose(scores)
        print(
            f"{verb}: RMSE {found.mean():.3f} m ({found.min():.3f} to {found.max():.3f} over "
            f"{n_seeds} seeds), {covered.mean():.0%} in the 95% ellipse, {seconds.min():.1f} s"
        )


def cut(table, first, length, is_closed):
    kept = table[(table[:, 0] < first) | (table[:, 0] >= first + length)]
    kept[kept[:, 0] >= first, 0] -= length * is_closed
    return kept


def recovery(landmarks, log, first, length, is_closed, seed):
    """Seconds until the robot is back: from the cut, and from the first landmark seen after it."""
    odometry, readings, truth = (cut(table, first, length, is_closed) for table in log)
    resumed = first + length * (not is_closed)
    truth = truth[(truth[:, 0] >= resumed) & (truth[:, 0] < resumed + 150)]
    readings = readings[readings[:, 0] <= truth[-1, 0]]
    localizer, times = MonteCarloLocalizer(landmarks, rng=seed), truth[:, 0]
    off = errors(localizer.filter(odometry, readings, times), truth)
    next_far = np.minimum.accumulate(np.where(off > NEAR, times, times[-1])[::-1])[::-1]
    back = min(times[next_far - times >= HELD], default=np.inf)
    seen = readings[np.isin(readings[:, 1], list(localizer.landmarks)), 0]
    sighted = min(seen[seen >= resumed], default=np.inf)
    later = off[times >= back]
    return back - resumed, max(back - sighted, 0), np.mean(later <= NEAR) if len(later) else 0


def cuts(landmarks, *log, n_places):
    end = log[2][-1, 0]
    for is_closed in (True, False):
        cases = [
            (first, length)
            for length in (10, 30, 100, 250)
            for first in np.linspace(SETTLING + length / 10, end - length - 100, n_places)
        ]
        found = np.array(
            [recovery(landmarks, log, *case, is_closed, seed) for seed, case in enumerate(cases)]
        )
        print(
            f"times {'closed up' if is_closed else 'with a hole'}: back after "
            f"{np.isfinite(found[:, 0]).sum()} of {len(cases)} cuts, and then within {NEAR} m "
            f"{found[:, 2].mean():.1%} of the time"
        )
        for name, column in zip(("the cut", "the next sighting"), found.T, strict=False):
            middle, most, worst = np.quantile(column, [0.5, 0.9, 1], method="higher")
            print(f"  seconds from {name}: median {middle:.1f}, 90% {most:.1f}, worst {worst:.1f}")


def simulated():
    """Against the same filter when it is told the start and the noise, on the undamaged log."""
    print("size m  speed  rows/s  noise  view | RMSE m   told | in ellipse | back after s")
    robots = [(2, 0.1, 10), (10, 0.3, 2), (10, 1, 20), (200, 8, 1), (200, 1, 5)]
    for seed, ((size, speed, rate), noise, view) in enumerate(
        itertools.product(robots, (0.1, 1, 4), (1.2, 6.3))
    ):
        random = np.random.default_rng(seed)
        landmarks = dict(enumerate(random.uniform(0, size, (12, 2))))
        settings = {"range_noise": 0.01 * size * noise, "bearing_noise": 0.03 * noise}
        settings |= {"speed_noise": 0.05 * speed * noise, "turn_noise": 0.02 * noise}
        told = MonteCarloLocalizer(landmarks, start=(size / 2, size / 2, 0), **settings)
        log = told.sample(400, seed, rate=rate, speed=speed, reach=size / 2, field_of_view=view)
        odometry, readings, truth = (table.copy() for table in log)
        odometry[:, 1:] *= random.uniform(0.9, 1.1, 2)
        stray = random.random(len(readings)) < 0.05
        readings[stray, 2:] = random.uniform([0, -view / 2], [size / 2, view / 2], (stray.sum(), 2))
        track = MonteCarloLocalizer(landmarks).filter(odometry, readings, truth[:, 0])
        best = rmse(told.filter(log.odometry, log.readings, truth[:, 0]), truth)
        # Scaled so that "near" is a twentieth of the map.
        unit = 10 / size
        scaled = odometry * [1, unit, 1], readings * [1, 1, unit, 1], truth * [1, unit, unit, 1]
        places = {subject: place * unit for subject, place in landmarks.items()}
        print(
            f"{size:6} {speed:6} {rate:7} {noise:6} {view:5} | {rmse(track, truth):6.3f} "
            f"{best:6.3f} | {coverage(track, truth):10.0%} | "
            f"{recovery(places, scaled, 150, 100, True, seed)[1]:.1f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds mrclam/")
    parts = ["whole", "cuts", "simulated"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--places", type=int, default=12, help="for each length of cut")
    options = parser.parse_args()
    for path in sorted((options.data / "mrclam").glob("*/odometry.csv")):
        tables = [
            np.loadtxt(path.with_stem(name), delimiter=",", skiprows=1)
            for name in ("landmarks", "odometry", "measurements", "groundtruth")
        ]
        print(path.parent.name)
        if "whole" in options.parts:
            whole(*tables, options.seeds)
        if "cuts" in options.parts:
            cuts(*tables, n_places=options.places)
    if "simulated" in options.parts:
        simulated()


if __name__ == "__main__":
    main()
