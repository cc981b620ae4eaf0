"""The data less each chain's expected level, which mean field keeps up to date."""

import math

import numpy as np

from latens.arrays import Floats, pad_columns, padded, read_only
from latens.factorial.kernels.sums import add_levels, fit_levels, reweigh_levels
from latens.factorial.lattice import Evidence
from latens.factorial.problem import Problem, evidence_of, normals


class WhiteResiduals:
    """In units of the noise. Log-densities leave out `constant`, which all states share."""

    def __init__(self, problem: Problem, rows: Floats) -> None:
        noise = problem.noise
        root = np.sqrt(noise) if noise.ndim == 1 else np.linalg.cholesky(noise)

        def white(values: Floats) -> Floats:
            return pad_columns(
                values / root if root.ndim == 1 else values @ np.linalg.inv(root).T, 0
            )

        self._rows = white(rows)
        self._levels = np.split(white(np.vstack(problem.levels)), problem.firsts[1:-1])
        scales = math.sqrt(math.tau) * (root if root.ndim == 1 else root.diagonal())
        self.constant = -float(problem.observed.sum(0) @ np.log(scales))

    def take_out(self, chain: int, probs: Floats, temperature: float) -> Evidence:
        """The evidence for a chain that has had these probabilities. `put_back` must follow."""

        def write(start: int, stop: int, out: Floats) -> None:
            fit_levels(self._rows[start:stop], self._levels[chain], probs[start:stop], out)
            if temperature != 1:
                out[:, : probs.shape[1]] /= temperature

        return write

    def put_back(self, chain: int, old: Floats, new: Floats) -> float:
        """Returns the residuals' log-density."""
        return reweigh_levels(self._rows, self._levels[chain], old, new)


class PlainResiduals:
    """The same for correlated noise with partly seen rows, which no one matrix can whiten."""

    constant = 0.0

    def __init__(self, problem: Problem, rows: Floats) -> None:
        self._rows, self._levels, self._noise = rows, problem.levels, problem.noise[None]
        self._densities = [normals(own, self._noise.repeat(len(own), 0)) for own in self._levels]
        self._centred = normals(np.zeros((1, rows.shape[1])), self._noise)
        self._fits = np.empty((len(rows), padded(1)))

    def take_out(self, chain: int, probs: Floats, temperature: float) -> Evidence:
        add_levels(self._rows, self._levels[chain], probs)
        return evidence_of(self._densities[chain], self._rows, temperature)

    def put_back(self, chain: int, old: Floats, new: Floats) -> float:
        add_levels(self._rows, -self._levels[chain], new)
        self._centred.write_log_density(read_only(self._rows), self._fits)
        return float(self._fits[:, 0].sum())


def residuals_of(problem: Problem, probs: list[Floats]) -> WhiteResiduals | PlainResiduals:
    rows, seen = problem.rows - np.hstack(probs) @ np.vstack(problem.levels), problem.observed
    is_holed = problem.noise.ndim == 2 and not seen.all() and (seen != seen[:, :1]).any()
    return (PlainResiduals if is_holed else WhiteResiduals)(problem, np.ascontiguousarray(rows))
