"""Emissions whose mean is linear in other numbers; and the Gaussian one, on covariates."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, pad_columns, padded, read_only
from latens.covariates import Covariates, Scales
from latens.emissions import kernels, newton, regression_kernels
from latens.emissions.base import Bundle, Emission, Outlook, as_numbers
from latens.emissions.columnwise import ratio
from latens.emissions.gaussian import NO_WEIGHTS, Gaussian, Kind, handle_gaps, product_sums
from latens.emissions.spread import Spread
from latens.errors import ModelError
from latens.parameters import NOTHING, Known, Parameter
from latens.sequences import Sequences

_COMPLETE, _PARTIAL, _BLANK = range(3)
_MOST_PRODUCTS = 32
_FEATURE_ROWS = 5000


class Linear(Emission):
    """Each state has intercepts (D,) and coefficients (D, P) for the P numbers x of a row."""

    is_conditional = True
    _slopes: Floats
    """(K, D, P)"""
    _shape: tuple[int, ...]
    """The shape of one state's coefficients, as they were given."""
    _levels: Floats | None = None
    """Where each state's rows lay when it was learned. The last D numbers are for y."""

    @property
    @abstractmethod
    def intercepts(self) -> Floats: ...

    @property
    def coefficients(self) -> Floats:
        return read_only(self._as_given(self._slopes))

    def _as_given(self, slopes: Floats) -> Floats:
        return slopes.reshape(len(slopes), *self._shape)

    def _as_slopes(self, coefficients: Floats) -> Floats:
        return coefficients.reshape(len(coefficients), self.n_dims, -1)

    @property
    def _line(self) -> newton.Line:
        return newton.Line(self.intercepts.reshape(-1, self.n_dims, 1), self._slopes[:, :, None])

    def _on_line(self, known: Known) -> Known:
        belief = known.get("coefficients")
        if belief is None or belief.values is None:
            return known
        values = self._as_slopes(belief.values)[:, :, None]
        return Known(known, coefficients=belief._replace(values=values))

    def _with(self, slopes: Floats, levels: Floats | None, **fields: Any) -> Self:
        kept = {name: own for name, own in vars(self).items() if name != "_family"}
        sizes = {"_slopes": slopes, "_levels": levels, "n_states": len(slopes)}
        return self._trusted(**kept | sizes | fields)

    def _taken(self, states: Ints, **fields: Any) -> Self:
        levels = None if self._levels is None else self._levels[states]
        return self._with(self._slopes[states], levels, **fields)

    def learnable(self) -> dict[str, Parameter]:
        return {name: Parameter(getattr(self, name), "real") for name in newton.Line._fields}

    def sort_keys(self) -> Floats:
        if self._levels is None:
            return self.intercepts.reshape(-1, self.n_dims)
        return self._levels[:, -self.n_dims :]


class OnCovariates(Linear):
    """The numbers x are columns of the inputs."""

    _inputs: Covariates

    def _adopt(
        self, coefficients: ArrayLike, intercepts: ArrayLike, inputs: Iterable[str] | None
    ) -> Floats:
        """Returns the intercepts, as (K,) or (K, D)."""
        given = checks.numbers_of("coefficients", coefficients, 1, 2, 3)
        n_dims = given.shape[1] if given.ndim == 3 else 1
        slopes = given.reshape(len(given), n_dims, -1).copy()
        vars(self).update(_slopes=slopes, _shape=given.shape[1:], n_states=len(given))
        vars(self).update(n_dims=n_dims, _inputs=Covariates.checked(slopes.shape[2], inputs))
        return check_intercepts(intercepts, given.shape[: 1 + (given.ndim == 3)])

    @property
    def inputs(self) -> tuple[str, ...] | None:
        return self._inputs.names

    @property
    def covariates(self) -> tuple[Covariates, ...]:
        return (self._inputs,)

    def _read_inputs(self, data: Sequences, y: Floats) -> Floats:
        gaps = np.isnan(y)
        return self._inputs.read(data, np.flatnonzero(gaps.all(1)) if gaps.any() else None)

    @abstractmethod
    def _at(self, predictors: Floats, states: Ints) -> Emission:
        """A plain family with a state for each row of linear predictors (n, D)."""

    def _predictors(self, x: Floats) -> Floats:
        """(T, K, D)"""
        slopes = np.tensordot(x, self._slopes, (1, 2))
        return self.intercepts.reshape(-1, self.n_dims) + slopes

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        raise ModelError("a regression needs inputs; call sample on its HMM")

    def ahead(self, outlook: Outlook) -> list[Emission]:
        predictors = self._predictors(self._inputs.read(outlook.steps))
        return [self._at(own, np.arange(self.n_states)) for own in predictors]

    def _shifts(self, states: Ints, steps: Sequences) -> Floats:
        x, shifts = self._inputs.read(steps), np.empty((len(states), self.n_dims))
        for state, slopes in enumerate(self._slopes):
            shifts[states == state] = x[states == state] @ slopes.T
        return shifts


class LinearPrior(NamedTuple):
    spread: Spread
    has_ties: Array
    scales: Scales


class LinearNormal(Linear):
    """y is normal around its line. That is the last D rows of a joint Gaussian's factorisation,
    so the Gaussian's kernels serve, on rows [x, y]."""

    start_steps = 2
    _noise: Gaussian
    """Its means are the intercepts."""

    @property
    def intercepts(self) -> Floats:
        return self._noise.means

    @property
    def kind(self) -> Kind:
        return self._noise.kind

    @property
    def variances(self) -> Floats:
        return self._noise.variances

    @property
    def covariances(self) -> Floats:
        return self._noise.covariances

    @cached_property
    def _family(self) -> kernels.Correlated:
        return self._noise.given(self._slopes)

    def _bundle(self, table: Floats) -> Bundle:
        """Rows [x, y], and what each lacks."""
        status, gaps = np.zeros(len(table), np.int8), np.isnan(table)
        if gaps.any():
            holed = np.flatnonzero(gaps.ravel()) // table.shape[1]
            given, own = np.split(gaps[holed], [-self.n_dims], axis=1)
            status[holed] = np.where(given.any(1) | own.all(1), _BLANK, _PARTIAL)
        return Bundle([read_only(table), status], Scales(table))

    def _anchors(self, scales: Scales) -> Floats:
        """The points [x, y] on each state's line around which its sums are taken."""
        anchors, n_given = (
            np.empty((self.n_states, sum(self._slopes.shape[1:]))),
            self._slopes.shape[2],
        )
        anchors[:] = scales.centres if self._levels is None else self._levels
        on_line = self._slopes @ anchors[:, :n_given, None]
        anchors[:, n_given:] = self._noise.moments()[0] + on_line[:, :, 0]
        return anchors

    def _handle_gaps(self, rows: Bundle, anchors: Floats, weights: Floats, out: Floats) -> None:
        """Any distribution of x will do for a joint Gaussian; this one costs no digits."""
        table, status = rows.parts
        steepest = (self._slopes**2 / self._noise.moments()[1][:, :, None]).max(1)
        n_given = steepest.shape[1]
        mixing = np.concatenate([np.tile(np.eye(n_given), (self.n_states, 1, 1)), self._slopes], 1)
        joint = mixing / np.maximum(steepest, 1e-100)[:, None] @ mixing.mT
        joint[:, n_given:, n_given:] += self.covariances
        holed = np.flatnonzero(status == _PARTIAL)
        handle_gaps(table, holed, anchors, joint, n_given, weights, out)

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        table, status = rows.parts
        if kernels.log_density(self._family, table, out):
            blank = np.flatnonzero(status == _BLANK)
            out[blank, : self.n_states], out[blank, self.n_states : padded(self.n_states)] = (
                0,
                -np.inf,
            )
            if (status == _PARTIAL).any():
                intercepts = self._noise.moments()[0]
                anchors = np.hstack([0 * self._slopes[:, 0], intercepts])
                self._handle_gaps(rows, anchors, NO_WEIGHTS, out)

    def statistics(self, rows: Bundle, weights: Floats) -> Floats:
        (table, status), anchors = rows.parts, self._anchors(rows.about)
        sums = product_sums(table.shape[1], weights.shape[1])
        kernels.add_products(table, weights, pad_columns(anchors.T, 0.0), sums)
        if (status == _PARTIAL).any():
            self._handle_gaps(rows, anchors, weights, sums)
        return sums

    def prior(self, rows: Bundle, strength: float) -> LinearPrior:
        y = rows.parts[0][:, -self.n_dims :]
        spread, start = self._noise.prior(y, strength), y[:_FEATURE_ROWS]
        # That includes constant columns, where nothing is typical.
        is_blurred = spread.floors > 1.01e-6 * spread.typical.diagonal()
        return LinearPrior(spread, is_blurred | (start[1:] == start[:-1]).any(0), rows.about)

    def maximize(self, statistics: Floats, prior: LinearPrior, known: Known = NOTHING) -> Self:
        old, anchors, given = self._line, self._anchors(prior.scales), 1 + self._slopes.shape[2]
        sums = newton.squares(statistics[:, : self.n_states].T, anchors.shape[1])
        counts, centres = sums[:, 0, :1], anchors[:, None, None, : given - 1]

        # Each residual, as factors of [1, x, y] less the anchors; those lie on the old line.
        factors = np.zeros((self.n_states, self.n_dims, sums.shape[1]))
        factors[:, :, 1:given], factors[:, :, given:] = -self._slopes, np.eye(self.n_dims)
        gradient = (factors @ sums[:, :, :given])[:, :, None]
        problem = newton.Quadratic(old, gradient, sums[:, None, :given, :given], counts, centres)
        line = problem.optimum(prior.scales.sizes[: given - 1], self._on_line(known))
        factors[:, :, :given] = -line.centred(centres)[:, :, 0]
        factors[:, :, 0] += anchors[:, given - 1 :]
        scatter = factors @ sums @ factors.mT
        levels = anchors + ratio(sums[:, 0, 1:], counts, 0.0)
        spread = _noise_prior(prior, scatter, counts, levels[:, given - 1 :])
        if self._noise.is_correlated:
            scatter = (scatter + scatter.mT) / 2
        else:
            scatter = scatter.diagonal(0, 1, 2)
        noise = self._noise.refitted(line.intercepts[:, :, 0], scatter, counts, spread, known)
        return self._with(line.coefficients[:, :, 0], levels, _noise=noise)

    def parameters(self) -> dict[str, Any]:
        spread = {name: own for name, own in self._noise.parameters().items() if name != "means"}
        return {"coefficients": self.coefficients, "intercepts": self.intercepts, **spread}

    def learnable(self) -> dict[str, Parameter]:
        spread = {name: own for name, own in self._noise.learnable().items() if name != "means"}
        return super().learnable() | spread

    def with_noise(self, noise: Gaussian) -> Self:
        """The same slopes, with the intercepts and the covariances of `noise`."""
        return self._with(self._slopes, None, _noise=noise)

    def take(self, states: Ints) -> Self:
        return self._taken(states, _noise=self._noise.take(states))

    def features(self, rows: Bundle) -> Floats:
        x, y = np.split(rows.parts[0], [-self.n_dims], axis=1)
        return line_features(x, y)

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        x, y = np.split(self.read(data).parts[0], [-self.n_dims], axis=1)
        return self._noise.marginal(column).bracket(
            y[:, column, None] - x @ self._slopes[:, column].T
        )

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {self.kind})"


class GaussianRegression(LinearNormal, OnCovariates):
    """y is normal around `intercepts + coefficients x`, where x is a row of the inputs.

    `coefficients` is (K,) or (K, P) for one column, and (K, D, P) for several. `variances` and
    `covariances` are as for `Gaussian`. `inputs` names the P columns that it reads.

    >>> lines = GaussianRegression([2.0, -2.0], intercepts=0.0, variances=1.0)
    >>> lines.log_density([2.0], inputs=[1.0]).round(3)
    array([[-0.919, -8.919]])
    """

    def __init__(
        self,
        coefficients: ArrayLike,
        intercepts: ArrayLike = 0.0,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        inputs: Iterable[str] | None = None,
    ) -> None:
        levels = self._adopt(coefficients, intercepts, inputs)
        vars(self)["_noise"] = Gaussian(levels, variances, covariances)

    def read(self, data: Sequences) -> Bundle:
        y = as_numbers(data.values, self.n_dims)
        return self._bundle(np.hstack([self._read_inputs(data, y), y]))

    def _at(self, predictors: Floats, states: Ints) -> Emission:
        return Gaussian(predictors, self._noise.moments()[1][states])

    def sample_given(self, states: Ints, rng: np.random.Generator, steps: Sequences) -> Array:
        noise = self._noise.sample(states, rng)
        return noise + self._shifts(states, steps).reshape(noise.shape)

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "inputs": self.inputs}


def check_intercepts(intercepts: ArrayLike, shape: tuple[int, ...]) -> Floats:
    given = checks.numbers_of("intercepts", intercepts, 0, 1, 2)
    if given.shape not in ((), shape):
        raise ModelError(
            f"intercepts has shape {given.shape}; for these coefficients it must be one number "
            f"or {shape}"
        )
    return np.full(shape, given)


def line_features(x: Floats, y: Floats) -> Floats:
    """States differ in how they miss the line through all rows: by level, spread and slope."""
    x, y = (own - np.nan_to_num(Scales(own).centres) for own in (x, y))
    sizes = Scales(x).sizes
    design = np.column_stack([np.ones(len(x)), x / sizes])
    usable = np.flatnonzero(~np.isnan(design.sum(1) + y.sum(1)))
    usable = usable[:: 1 + len(usable) // _FEATURE_ROWS]
    misses = y - design @ np.linalg.lstsq(design[usable], y[usable])[0]
    # With many columns, each is paired with its own in x.
    n_products = min(x.shape[1] * y.shape[1], _MOST_PRODUCTS)
    turns, own = np.divmod(np.arange(n_products), y.shape[1])
    products = misses[:, own] * x[:, (own + turns) % x.shape[1]]
    return np.hstack([y, misses, np.sqrt(abs(misses)), np.sign(products) * np.sqrt(abs(products))])


def _noise_prior(prior: LinearPrior, scatter: Floats, counts: Floats, levels: Floats) -> Spread:
    """The steps between rows say little about the noise around a line. That of the quietest
    state with a fair share of the rows stands in for them."""
    spread, typical, floors = prior.spread, np.zeros(scatter.shape[1:]), np.empty(levels.shape)
    floors[:] = np.maximum(spread.floors_at(levels) * prior.has_ties, 1e-8 * spread.floors)
    share = 1e-6 if spread.strength else 1e-12
    regression_kernels.find_quietest(
        scatter, counts.copy(), share, np.empty(len(typical)), typical, floors
    )
    return Spread(spread.strength, typical, floors, [])
