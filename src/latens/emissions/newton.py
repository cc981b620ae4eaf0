"""Newton's step for intercepts and coefficients, shared by regressions and driven transitions.

Arrays have the axes (state, problem, class, ...). Problems are separate, as output columns are;
the classes of one are solved together, as the moves out of a state are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats, padded
from latens.covariates import Scales
from latens.emissions import kernels
from latens.emissions.gaussian import product_sums, square_places
from latens.parallel import scratch
from latens.parameters import Known, along_states

_BLOCK_ELEMENTS = 1 << 14
_DAMPING = 1e-11
"""Keeps what the data does not inform where it is, and leaves the optimum unchanged."""


class Line(NamedTuple):
    intercepts: Floats
    """(K, R, C)"""
    coefficients: Floats
    """(K, R, C, P)"""

    def centred(self, centres: Floats) -> Floats:
        """(K, R, C, 1 + P): the factors of [1, x - centres]."""
        level = self.intercepts + (self.coefficients * centres).sum(-1)
        return np.concatenate([level[..., None], self.coefficients], axis=-1)


def gather(
    x: Floats,
    centres: Floats,
    sizes: tuple[int, int],
    write: Callable[[slice, Floats, Floats], None],
) -> tuple[Floats, Floats]:
    """Gradient and curvature sums. For a block of rows, `write` gives so many columns of the
    first and of minus the second derivatives by the linear predictors."""
    n_inputs, (narrow, wide) = x.shape[1], map(padded, sizes)
    tiled = [np.repeat(centres[:, None], width, axis=1) for width in (narrow, wide)]
    gradient, curvature = np.zeros((3 * n_inputs, narrow)), product_sums(n_inputs, wide)
    step = max(64, _BLOCK_ELEMENTS // wide)
    for first in range(0, len(x), step):
        block = slice(first, first + step)
        slopes, bends = scratch("newton", (len(x[block]), narrow), (len(x[block]), wide))
        slopes[:, sizes[0] :] = bends[:, sizes[1] :] = 0
        write(block, slopes, bends)
        kernels.add_moments(x[block], slopes, tiled[0], gradient)
        kernels.add_products(x[block], bends, tiled[1], curvature)
    return gradient[n_inputs - 1 : 2 * n_inputs, : sizes[0]].T, curvature[:, : sizes[1]].T


def squares(sums: Floats, n_inputs: int) -> Floats:
    """Packed sums of products, one set in each row, as matrices over [1, x - centres]."""
    return sums[:, square_places(n_inputs)]


class Quadratic(NamedTuple):
    """An objective near `line`, in the factors of [1, x - centres]."""

    line: Line
    gradient: Floats
    """(K, R, C, 1 + P)"""
    curvature: Floats
    """(K, R or 1, C (1 + P), C (1 + P))"""
    counts: Floats
    """(K, R or 1)"""
    centres: Floats
    """(K or 1, 1, 1, P)"""

    def _units(self, sizes: Floats) -> Floats:
        units = np.ones(self.gradient.shape[2:])
        units[:, 1:] = sizes**2
        return units

    def shrunk(self, strength: float, sizes: Floats, free: Array) -> "Quadratic":
        """With a weak normal prior on the standardised factors, so that none runs to infinity."""
        precisions = strength * self._units(sizes) * free
        diagonal = precisions.reshape(*precisions.shape[:-2], -1)
        return self._replace(
            gradient=self.gradient - precisions * self.line.centred(self.centres),
            curvature=self.curvature + diagonal[..., None] * np.eye(diagonal.shape[-1]),
        )

    def optimum(self, sizes: Floats, known: Known) -> Line:
        old, shape = self.line, self.gradient.shape
        gradient = self.gradient.reshape(*shape[:2], -1, 1)
        damping = _DAMPING * np.maximum(self.counts, 1e-20)[..., None, None]
        curvature = self.curvature + damping * np.diag(self._units(sizes).ravel())

        def moved(line: Line, basis: Array | None) -> Line:
            """The best line that differs from this one only along `basis`."""
            if basis is None:
                step = _solve(curvature, gradient)
            else:
                so_far = line.centred(self.centres) - old.centred(self.centres)
                left, across = gradient - curvature @ so_far.reshape(gradient.shape), basis.mT
                step = basis @ _solve(across @ curvature @ basis, across @ left)
            level, slopes = step.reshape(shape)[..., 0], step.reshape(shape)[..., 1:]
            shift = level - (slopes * self.centres).sum(-1)
            return Line(line.intercepts + shift, line.coefficients + slopes)

        def settled(line: Line, name: str) -> Line:
            value = known.settle(name, getattr(line, name), self.counts, getattr(old, name))
            return line._replace(**{name: value})

        line = moved(old, None)
        if not known:
            return line
        n_classes, identity = shape[2], np.eye(shape[3])
        if "coefficients" in known:
            line = moved(settled(line, "coefficients"), np.kron(np.eye(n_classes), identity[:, :1]))
        if (belief := known.get("intercepts")) is not None:
            line = settled(line, "intercepts")
            turning = identity[:, 1:] + identity[:, :1] * self.centres
            turned = settled(moved(line, np.kron(np.eye(n_classes), turning)), "coefficients")
            believed = along_states(belief.frozen | (belief.weights > 0), 4)
            line = Line(line.intercepts, np.where(believed, turned.coefficients, line.coefficients))
        return line

    def ascend(self, scales: Scales, known: Known) -> Line:
        """As much of the step to `optimum` as is sure to gain, for a logistic or Poisson model.

        Their curvature grows at most e-fold while a predictor moves by 1.
        """
        old, new = self.line, self.optimum(scales.sizes, known)
        step = Line(new.intercepts - old.intercepts, new.coefficients - old.coefficients)
        sizes = abs(step.centred(self.centres))
        farthest = sizes[..., 0] + sizes[..., 1:] @ scales.reaches
        # Two classes may move in opposite directions.
        reach = np.maximum(np.sort(farthest, axis=2)[..., -2:].sum(2, keepdims=True), 1)
        share = np.maximum(1, np.log1p(reach)) / reach
        return Line(
            old.intercepts + share * step.intercepts,
            old.coefficients + share[..., None] * step.coefficients,
        )


def _solve(matrices: Floats, vectors: Floats) -> Floats:
    """Problems that share their matrix have it factored once."""
    if matrices.shape[1] == vectors.shape[1]:
        return np.asarray(np.linalg.solve(matrices, vectors))
    return np.asarray(np.linalg.solve(matrices[:, 0], vectors[..., 0].mT).mT[..., None])
