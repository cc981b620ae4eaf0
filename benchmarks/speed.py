"""latens, hmmlearn and dynamax side by side: the answers must agree, and the times are compared.

python benchmarks/speed.py [--scale 1] [--seed 0] [--only TEXT]
"""

import argparse
import sys

import numpy as np
from contenders import dynamax_tasks, hmmlearn_tasks, latens_tasks
from problems import headline_shapes, make_problem, overhead_shapes
from timing import measure, print_summary


def agree(task, ours, theirs, score_path):
    if task == "log-likelihood":
        return np.isclose(ours, theirs.sum(), rtol=1e-9)
    theirs = theirs.reshape(ours.shape)
    if task == "viterbi":
        # Equally good paths may differ.
        return np.isclose(score_path(ours), score_path(theirs), rtol=1e-11)
    # A state that is never left has no row to estimate; peers give zeros or NaN.
    defined = theirs.sum(1) > 0.5 if task == "EM" else slice(None)
    return np.allclose(ours[defined], theirs[defined], rtol=0, atol=1e-7)


def race(problem):
    """For each task: latens' time, and the name and time of the fastest peer that agrees."""
    ours, score_path = latens_tasks(problem)
    peers = {"hmmlearn": hmmlearn_tasks(problem), "dynamax": dynamax_tasks(problem)}
    for task in ("log-likelihood", "smooth", "viterbi", "EM"):
        answer, seconds = measure(ours[task])
        answer = ours["EM check"]() if task == "EM" else answer
        right = {}
        for name, tasks in [*peers.items(), ("hmmlearn, log", hmmlearn_tasks(problem, "log"))]:
            if right and name not in peers:
                break
            try:
                theirs, their_seconds = measure(tasks[task])
                theirs = np.asarray(tasks["EM check"]()) if task == "EM" else theirs
            except ValueError:
                continue
            if agree(task, np.asarray(answer), np.asarray(theirs), score_path):
                right[name] = their_seconds
        if not right:
            sys.exit(f"{problem.shape}, {task}: no peer agrees with latens")
        fastest = min(right, key=right.get)
        yield seconds, fastest, right[fastest], [name for name in peers if name not in right]


def table(shapes, seed):
    print("| model and data | log-likelihood | smooth | Viterbi | EM |\n|---|---|---|---|---|")
    ratios = []
    for shape in shapes:
        cells = []
        for seconds, peer, their_seconds, wrong in race(make_problem(shape, seed)):
            ratios.append(their_seconds / seconds)
            mark = {"hmmlearn": "h", "dynamax": "d"}.get(peer, "hl") + "*" * len(wrong)
            cells.append(f"{1e3 * seconds:.3g} ms, {ratios[-1]:.1f}x {mark}")
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)
    print_summary(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="keep the rows whose name holds this text")
    options = parser.parse_args()
    print("latens' time and its lead over the fastest peer that agrees: h hmmlearn, d dynamax,")
    print("hl hmmlearn with logarithms. Each * is a peer that failed or gave another answer.\n")
    for shapes in (headline_shapes(options.scale), overhead_shapes()):
        table([shape for shape in shapes if options.only in str(shape)], options.seed)


if __name__ == "__main__":
    main()
