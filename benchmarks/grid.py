"""The grid robot's filter against the same steps in SciPy sparse products.

    python benchmarks/grid.py DATA_FOLDER [--steps 2000] [--map maps/movingai/Berlin_1_256.map]

Fails if either `filter` or a `Tracker` is under twice as fast, or if they disagree with SciPy.
"""

import argparse
import itertools
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import latens as lt

WILLOW = "maps/ros/willow-2010-02-18-0.10.yaml"


def scipy_filter(robot, run):
    """Everything is prepared beforehand, and no likeliest cell or mean is asked of it."""
    arriving = [matrix.T.tocsr() for matrix in robot.hmm.transition]
    for matrix in arriving:
        matrix.indices, matrix.indptr = (
            a.astype(np.int32) for a in (matrix.indices, matrix.indptr)
        )
    wall = robot.hmm.emission.probs
    patterns = itertools.product([False, True], repeat=4)
    likelihoods = [np.where(pattern, wall, 1 - wall).prod(1) for pattern in patterns]
    readings = (run.observations @ (8, 4, 2, 1)).tolist()
    moves = [robot.moves.index(move) for move in run.moves]

    def steps():
        belief, score = robot.initial.copy(), 0.0
        for t, (move, reading) in enumerate(zip(moves, readings, strict=True)):
            if t:
                belief = arriving[move] @ belief
            belief *= likelihoods[reading]
            total = belief.sum()
            belief *= 1 / total
            score += np.log(total)
        return score

    return steps


def batch(robot, run):
    return robot.filter(run.observations, run.moves).log_likelihood


def track(robot, run):
    tracker = lt.Tracker(robot)
    for reading, move in zip(run.observations, run.moves, strict=True):
        estimate = tracker.step(reading, move)
    return estimate.log_likelihood


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--map", default=WILLOW)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--aimless", action="store_true", help="random moves, and not wandering")
    options = parser.parse_args()
    small = lt.robot.GridRobot("..")
    batch(small, small.sample(2))
    seconds, floor = timed(lambda: lt.robot.GridMap.read(options.data / options.map))
    print(f"{floor!r}, read in {seconds * 1e3:.0f} ms; {options.steps} steps, in us a step\n")
    print("| heading | slip | noise | build, ms | SciPy | `filter` | `Tracker` | leads |")
    print("|---|---|---|---|---|---|---|---|")
    least = np.inf
    for heading, slip, noise in itertools.product([False, True], [0, 0.1], [0, 0.05]):
        robot = lt.robot.GridRobot(floor, heading=heading, slip=slip, noise=noise)
        build = timed(partial(robot.filter, [None]))[0]
        moves = np.random.default_rng(0).choice(robot.moves[1:], options.steps)
        run = robot.sample(options.steps, rng=0, inputs=moves if options.aimless else None)
        works = [scipy_filter(robot, run), partial(batch, robot, run), partial(track, robot, run)]
        rounds = np.array([[timed(work) for work in works] for _ in range(options.repeats)])
        np.testing.assert_allclose(rounds[..., 1], rounds[0, 0, 1], rtol=1e-9)
        peer, *ours = rounds[..., 0].min(0) / options.steps * 1e6
        least = min(least, peer / max(ours))
        print(
            f"| {'yes' if heading else 'no'} | {slip} | {noise} | {build * 1e3:.0f} | {peer:.0f} | "
            f"{ours[0]:.0f} | {ours[1]:.0f} | {peer / ours[0]:.1f}x, {peer / ours[1]:.1f}x |",
            flush=True,
        )

    robot = lt.robot.GridRobot(floor, slip=0.1, noise=0.05)
    print("\n| steps | `filter` | `Tracker` | `smooth` | `viterbi` |\n|---|---|---|---|---|")
    for n_steps in (3, options.steps // 4, options.steps, options.steps * 4):
        run = robot.sample(n_steps, rng=0)
        works = [partial(own, robot, run) for own in (batch, track)]
        works += [partial(v, run.observations, run.moves) for v in (robot.smooth, robot.viterbi)]
        cells = [f"{timed(work)[0]:.2f} s, {megabytes(work):.1f} MB" for work in works]
        # The shortest run only warms up.
        if n_steps > 3:
            print(f"| {n_steps} | {' | '.join(cells)} |", flush=True)
    sys.exit(None if least >= 2 else f"the least lead is {least:.1f}x, under 2x")


if __name__ == "__main__":
    main()
