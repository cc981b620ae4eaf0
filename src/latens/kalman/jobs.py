"""A model and its data as the kernels take them, with the memory that they need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, pad_columns, padded
from latens.checks import check_size
from latens.kalman.kernels import system as layout
from latens.kalman.kernels.backward import smooth_rows
from latens.kalman.kernels.forward import IS_ROOT, N_LINKS, Nodes, Output, Steps, filter_rows
from latens.kalman.kernels.plain import find_floors
from latens.kalman.kernels.system import System, Work
from latens.parallel import prepared, scratch

_TABLE_NUMBERS = 1 << 18
_LONG_NUMBERS = 1 << 14
_VAGUE = 100.0
"""A deviation at the start, over that of the process noise."""

_NO_INTS, _NO_SCORES = np.empty(0, np.int64), np.empty(0)
NO_ROWS, NO_MATRICES = np.empty((0, 0)), np.empty((0, 0, 0))
NOTHING = Output(
    *(_NO_SCORES, _NO_SCORES, NO_ROWS, _NO_INTS, NO_ROWS),
    *(NO_MATRICES, _NO_INTS, NO_MATRICES, _NO_INTS, NO_MATRICES),
)


class Job(NamedTuple):
    system: System
    start: Floats
    """See `matrices.belief_of`."""
    steps: Steps

    notes: dict[str, int]
    """What has been found out about the system, for later jobs with the same one."""

    def part(self, rows: slice, offsets: Ints) -> "Job":
        y, _, moves, drives = self.steps
        return self._replace(steps=Steps(y[rows], offsets, moves[rows], drives[rows]))

    def output(self, n_kept: int) -> Output:
        is_diffuse = 1.0 in self.start[-3].tolist()
        return output_for(len(self.steps.offsets) - 1, n_kept, len(self.system.floors), is_diffuse)


def system_of(transition: Floats, noise: Floats, observation: Floats, errors: Floats) -> System:
    """From matrices or stacks of them."""
    a, b, c, d = map(_as_stack, (transition, noise, observation, errors))
    n, floors = a.shape[-1], np.zeros(a.shape[-1])
    if len(b) == 1:
        find_floors(b[0], np.zeros((3, padded(n), padded(n))), floors)
    is_correlated = d.shape[1] > 1 and np.count_nonzero(d) > np.count_nonzero(d.diagonal(0, 1, 2))
    return System(a, b, c, d, floors, bool(is_correlated))


def _as_stack(values: Floats) -> Floats:
    return np.array(values, order="C", ndmin=3, copy=None if values.flags.writeable else True)


def steps_of(y: Floats, offsets: Ints, moves: Ints | None, drives: Floats | None) -> Steps:
    drives = None if drives is None else pad_columns(drives, 0.0)
    return Steps(
        y, offsets, _NO_INTS if moves is None else moves, NO_ROWS if drives is None else drives
    )


def work_shapes(n: int, p: int, is_correlated: bool, n_piled: int = 2) -> list[tuple[int, ...]]:
    """Those of a `Work`, whose pile can hold `n_piled` roots."""
    size, n_rows = padded(n), n_piled * (n + 1) + n + 1
    return [
        (layout.N_SQUARES, size + 1, size),
        (layout.N_VECTORS, size),
        (2, p, size + 2 * padded(p) * is_correlated),
        (3, padded(p)),
        (n_rows, 4 * size),
        (2, n_rows),
        (layout.N_HELD,),
    ]


def work_in(arrays: list[Floats]) -> Work:
    a, b, c, d, e, f, held = arrays
    return Work(a, b, c, d, e, f, held.view(np.int64))


def memory_for(system: System, capacity: int, purpose: str) -> tuple[Work, Nodes, Floats]:
    """Working memory, a table of nodes, and the smoother's spare gains."""
    return prepared(purpose, _memory, capacity, *system.observation.shape[1:], system.is_correlated)


def _memory(
    purpose: str, capacity: int, p: int, n: int, is_correlated: bool
) -> tuple[Work, Nodes, Floats]:
    size = padded(n)
    *arrays, links, spreads, gains, precisions, spare = scratch(
        purpose,
        *work_shapes(n, p, is_correlated),
        (capacity, N_LINKS),
        (capacity, size + 1, size),
        (capacity, p, size),
        (capacity, p + 1),
        (p, 2 * size),
    )
    return work_in(arrays), Nodes(links.view(np.int64), spreads, gains, precisions), spare


def _is_vague(job: Job) -> bool:
    floors = job.system.floors
    return bool((abs(job.start[: len(floors), : len(floors)]) > _VAGUE * np.sqrt(floors)).any())


def run_rows(
    job: Job,
    out: Output,
    n_kept: int,
    lags: Floats | None,
    keeps_path: bool = False,
    margins: tuple[int, int] = (0, 0),
) -> tuple[Nodes, Ints]:
    """On this thread; with `lags`, it smooths. The nodes and path last until its next call."""
    system, start, steps, _ = job
    (n_rows, p), size = steps.y.shape, start.shape[1]
    capacity, n_rooted, n_tried = n_rows + 3, 0, 4 * size
    is_long = lags is not None and steps.offsets[1] > max(16 * n_tried, _LONG_NUMBERS // size)
    if is_long and not margins[0] and _is_vague(job):
        # A vague start often needs roots, which is cheaper to find out on the first rows alone.
        opening = job.part(slice(n_tried), np.array([0, n_tried]))
        nodes, walked = run_rows(opening, opening.output(n_tried), n_tried, NO_MATRICES)
        n_rooted = int(nodes.links[walked, IS_ROOT].sum())
    if lags is not None or keeps_path:
        errors, path = scratch("kalman path", (n_rows * (lags is not None), p), (n_rows,))
        out = Output._make((*out[:2], errors, path.view(np.int64), *out[4:]))
    else:
        capacity = min(capacity, max(256, _TABLE_NUMBERS // (size * (size + 1 + p))))
    work, nodes, spare = memory_for(system, capacity, "kalman")
    while True:
        filter_rows(system, start, steps, work, nodes, out, n_kept, *margins, n_rooted)
        if lags is None or not (
            needed := smooth_rows(system, steps, work, nodes, out, *margins, spare, lags)
        ):
            break
        n_rooted = max(needed + 2 * len(system.floors), 4 * n_rooted)
    return nodes, out.path


def output_for(n_sequences: int, n_kept: int, n: int, is_diffuse: bool) -> Output:
    check_size("the covariances of all steps", n_kept * n * n)
    # Memory that is never written costs nothing.
    states = (np.empty((n_kept, n)), np.empty((n_kept, n, n)), np.empty(n_kept, np.int64))
    flats = (np.empty((n_kept, n, n)), np.zeros(n_kept, np.int64)) if is_diffuse else NOTHING[7:9]
    return Output(
        np.empty(n_sequences), _NO_SCORES, NO_ROWS, _NO_INTS, *states, *flats, NO_MATRICES
    )


def gathered(parts: Sequence[Output], rows: Ints | slice = slice(None)) -> Output:
    """The states at these rows of each part, one part after another."""

    def taken(name: str) -> Any:
        arrays = [(getattr(part, name), part.sources[rows]) for part in parts]
        return np.concatenate([own[sources] if len(own) else own for own, sources in arrays])

    means = np.concatenate([part.means[rows] for part in parts])
    spreads = {name: taken(name) for name in ("covariances", "flats", "has_flats")}
    return NOTHING._replace(means=means, sources=np.arange(len(means)), **spreads)
