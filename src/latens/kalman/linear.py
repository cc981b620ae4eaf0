"""The linear-Gaussian model and its verbs."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks, moments
from latens.arrays import Floats, Seed, read_only
from latens.covariates import Covariates
from latens.errors import ModelError
from latens.kalman import learning, matrices, passes
from latens.kalman.coordinates import COVARIANCES, read_frozen
from latens.kalman.dynamics import Dynamics
from latens.kalman.particles import ParticleMethods
from latens.kalman.record import Reader
from latens.kalman.results import Fit, Posterior
from latens.kalman.verbs import GaussianModel, States


class LinearGaussian(GaussianModel, ParticleMethods):
    """A state of n numbers, seen through p columns:

        x[t] = transition x[t - 1] + control inputs[t] + N(0, process_noise)
        y[t] = observation x[t] + offset + N(0, observation_noise)

    x[0] is N(initial_mean, initial_covariance). With no covariance the start is diffuse, as is any
    state whose variance is `inf`; "stationary" gives the covariance that the dynamics settle at.

    A covariance may be singular. Given as one variance or a vector of them, it stays diagonal in
    learning. With a leading axis, a matrix or the offset has an entry for each step.

    If `continuous`, `transition` is the A of dx/dt = A x, and `process_noise` and `control` are
    rates. The verbs then take the rows' `times`; for dates, `time_unit` is the length of 1.

    `states`, `columns` and `inputs` are names. `frozen` lists what `fit` must always keep.

    Every verb takes `y` as (T,) or (T, p), a frame, or `Sequences`; NaN and None are gaps. A pass
    costs O(T n^2 (n + p)), or O(T n (n + p)) once the covariance has settled.

    >>> walk = LinearGaussian(1, 1, 1, 1, initial_mean=0, initial_covariance=1)
    >>> (7 * walk.smooth([1, None, 3]).means[:, 0]).round(9)
    array([ 6., 11., 16.])
    """

    transition: Floats
    process_noise: Floats
    observation: Floats
    observation_noise: Floats
    initial_mean: Floats
    initial_covariance: Floats
    control: Floats | None
    offset: Floats | None
    continuous: bool
    time_unit: float | None
    """In seconds."""
    states: tuple[str, ...]
    columns: tuple[str, ...] | None
    inputs: tuple[str, ...] | None
    frozen: tuple[str, ...]
    _diagonal: frozenset[str]
    _is_stationary: bool

    def __init__(
        self,
        transition: ArrayLike,
        process_noise: ArrayLike,
        observation: ArrayLike,
        observation_noise: ArrayLike,
        initial_mean: ArrayLike | None = None,
        initial_covariance: ArrayLike | None = None,
        control: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        continuous: bool = False,
        time_unit: Any = None,
        states: Iterable[str] | None = None,
        columns: Iterable[str] | None = None,
        inputs: Iterable[str] | str | None = None,
        frozen: Iterable[str] = (),
    ) -> None:
        moves = matrices.matrix("transition", transition, None, None)
        n = moves.shape[-1]
        looks = matrices.matrix("observation", observation, None, n)
        p = looks.shape[-2]
        drives = None if control is None else matrices.matrix("control", control, n, None)
        if inputs is not None and drives is None:
            raise ModelError("inputs names the columns that control reads, but there is no control")
        controls = None if drives is None else Covariates.checked(drives.shape[-1], inputs)
        reader = Reader.checked(p, columns, controls, bool(continuous), time_unit)
        is_stationary = isinstance(initial_covariance, str) and initial_covariance == "stationary"
        vars(self).update(
            transition=moves,
            process_noise=matrices.covariance("process_noise", process_noise, n),
            observation=looks,
            observation_noise=matrices.covariance("observation_noise", observation_noise, p),
            initial_mean=matrices.vector(
                "initial_mean", 0 if initial_mean is None else initial_mean, n
            ),
            control=drives,
            offset=None if offset is None else matrices.vector("offset", offset, p, may_vary=True),
            continuous=bool(continuous),
            time_unit=reader.time_unit,
            states=moments.names_of("states", states, n) or moments.numbered("x", n),
            columns=reader.columns,
            inputs=controls and controls.names,
            _reader=reader,
            _is_stationary=is_stationary,
        )
        if continuous and self._engine.varying.keys() & {"transition", "process_noise", "control"}:
            raise ModelError("a continuous model's transition, noise and control cannot vary")
        given = zip(
            COVARIANCES, (process_noise, observation_noise, initial_covariance), strict=True
        )
        vars(self)["initial_covariance"] = (
            self._engine.stationary()
            if is_stationary
            else matrices.initial_covariance(initial_covariance, n)
        )
        vars(self).update(
            _diagonal=frozenset(name for name, own in given if np.ndim(own) < 2),  # type: ignore[arg-type]
            frozen=tuple(read_frozen(self, [frozen] if isinstance(frozen, str) else [*frozen])),
        )

    def residuals(self, y: Any, inputs: Any = None, *, times: Any = None) -> Floats:
        """Each value's error, given all earlier rows and columns, in standard deviations, (T, p).

        If the model is right they are independent and standard normal. NaN where none is scored.
        """
        data, record = self._reader.read(y, inputs, times)
        out = passes.innovations(self._engine.job(record))
        self._check(data, record, out.scores)
        return out.errors

    def smooth(
        self, y: Any, inputs: Any = None, *, times: Any = None, pairwise: bool = False
    ) -> Posterior:
        """The state at t given all of y; with `pairwise`, also its covariance with the next."""
        data, record = self._reader.read(y, inputs, times)
        out, lags = passes.smoothed(self._engine.job(record), pairwise)
        posterior = self._posterior(data, record, States(out))
        if pairwise:
            posterior.lagged = lags[out.sources[record.ages > 0]]
        return posterior

    def sample_posterior(
        self, y: Any, n: int = 1, rng: Seed = None, inputs: Any = None, *, times: Any = None
    ) -> Floats:
        """`n` paths drawn from p(states | y), (n, T, n_states)."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        data, record = self._reader.read(y, inputs, times)
        checks.check_size("these paths", n * data.n_steps * self.n_states)
        out = self._engine.smoothed(record).out
        self._check(data, record, out.scores)
        return self._engine.posterior_paths(record, out, n, random)

    def fit(
        self,
        y: Any,
        inputs: Any = None,
        *,
        times: Any = None,
        frozen: Any = (),
        max_iter: int = learning.MAX_ITERATIONS,
        tol: float | None = None,
        search: bool = True,
    ) -> Fit:
        """Maximise the likelihood, until iterations gain less than `tol` each.

        `frozen` lists parameters that keep their values, or maps them to masks of the entries
        that do. What varies with time is always kept, and so is `initial_covariance` unless there
        are more sequences than states. With `search`, starts made from the data compete with
        this model.
        """
        max_iter = checks.whole_number("max_iter", max_iter, 0)
        tol = None if tol is None else checks.non_negative("tol", tol)
        masks = read_frozen(self, frozen) | read_frozen(self, self.frozen)
        data = self._reader.sequences(y, inputs, times)
        names: dict[str, Any] = {
            "columns": self.columns or data.columns,
            "time_unit": self._reader.unit_for(data),
        }
        model = self._with(**names, _reader=self._reader._replace(**names))
        record = model._reader.record(data)
        model._check(data, record, model._engine.scores(record))
        return learning.fit(model, record, masks, max_iter, tol, search)

    def discretised(self, length: float = 1.0) -> "LinearGaussian":
        """The discrete model that a continuous one amounts to, at steps of this length."""
        if not self.continuous:
            raise ModelError("this model is discrete already")
        moves, noise, control = self._engine.matrices_into(0, checks.non_negative("length", length))
        dynamics = {"transition": moves, "process_noise": noise, "control": control}
        return self.replace(**dynamics, continuous=False, time_unit=None)

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        given = {name: getattr(self, name) for name in _ARGUMENTS}
        given |= {name: given[name].diagonal() for name in self._diagonal}
        # JSON has no infinity.
        start = given["initial_covariance"].astype(object)
        start[start == np.inf] = "inf"
        return given | {"initial_covariance": "stationary" if self._is_stationary else start}

    def _moved(self, x: Floats, t: int, controls: Floats | None) -> tuple[Floats, Floats]:
        transition, noise, control = self._engine.matrices_into(t, 1.0)
        return x @ transition.T + (
            0 if control is None or controls is None else control @ controls
        ), noise

    def _seen(self, x: Floats, t: int) -> tuple[Floats, Floats]:
        self._engine.require_steps(t + 1)
        return self._engine.signal(x, t), self._engine.at("observation_noise", t)

    def _with(self, **fields: Any) -> Self:
        """`replace`, for values that are known to be valid."""
        kept = {
            name: vars(self)[name]
            for name in (*_ARGUMENTS, "_diagonal", "_is_stationary", "_reader")
        }
        fields = {k: read_only(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}
        model = self._trusted(**(kept | fields))
        if self._is_stationary:
            vars(model)["initial_covariance"] = model._engine.stationary()
        elif not fields.keys() & {"initial_mean", "initial_covariance"}:
            model._engine.start = self._engine.start
        return model

    @cached_property
    def _engine(self) -> Dynamics:
        return Dynamics(self)


_ARGUMENTS = [name for name in LinearGaussian.__annotations__ if not name.startswith("_")]
