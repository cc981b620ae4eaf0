"""Nonlinear models, filtered by matching a Gaussian's moments at sigma points."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks, moments
from latens.arrays import Floats, Ints, padded
from latens.covariates import Covariates
from latens.errors import ModelError
from latens.kalman import jobs, matrices
from latens.kalman.kernels import sigma
from latens.kalman.particles import ParticleMethods
from latens.kalman.record import Reader, Record
from latens.kalman.results import Spreads
from latens.kalman.stepper import Look, Mixture, Move, Step, Stepper
from latens.kalman.verbs import Engine, GaussianModel, Seen, States
from latens.parameters import wrapped
from latens.progress import Progress

Function = Callable[..., ArrayLike]
_EXTRAS = {"transition": ("t", "input", "dt"), "observation": ("t",)}


class NonlinearGaussian(GaussianModel, ParticleMethods):
    """A state of n numbers, seen through p columns:

        x[t] = transition(x[t - 1]) + N(0, process_noise)
        y[t] = observation(x[t]) + N(0, observation_noise)

    Both functions take many states at once, (k, n), and give (k, n) and (k, p). Either may also
    have an argument `t`, the step; `transition` may have `input`, the step's row of inputs, and
    `dt`, the time since the last row. With `dt`, `process_noise` is for each unit of time.

    `angles` and `observed_angles` are the states and columns, by name or index, that are radians
    on a circle. `inputs` is the number or the names of the input columns.

    >>> radar = NonlinearGaussian(
    ...     lambda x: x, 1e-4, lambda x: np.arctan2(x[:, 1], x[:, 0]), 1e-4,
    ...     initial_mean=[-10, 0], initial_covariance=[1e-6, 1], observed_angles=[0],
    ... )
    >>> radar.filter([3.1, -3.1, 3.1, -3.1]).means[-1].round(1) + 0
    array([-10.,   0.])
    """

    transition: Function
    process_noise: Floats
    observation: Function
    observation_noise: Floats
    initial_mean: Floats
    initial_covariance: Floats
    angles: tuple[int, ...]
    observed_angles: tuple[int, ...]

    def __init__(
        self,
        transition: Function,
        process_noise: ArrayLike,
        observation: Function,
        observation_noise: ArrayLike,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
        *,
        angles: Iterable[int | str] = (),
        observed_angles: Iterable[int | str] = (),
        time_unit: Any = None,
        states: Iterable[str] | None = None,
        columns: Iterable[str] | None = None,
        inputs: Iterable[str] | int | None = None,
    ) -> None:
        mean = checks.numbers_of("initial_mean", initial_mean, 0, 1).reshape(-1)
        n, wanted = len(mean), _extras_of("transition", transition)
        p = np.size(
            _call(
                "observation", observation, _extras_of("observation", observation), mean[None], t=0
            )
        )
        listed = (
            [inputs] if isinstance(inputs, str) else list(inputs) if np.iterable(inputs) else None
        )
        count = len(listed) if listed else checks.whole_number("inputs", inputs or 1, 1)
        if inputs is not None and "input" not in wanted:
            raise ModelError("inputs were declared, but transition has no argument named input")
        controls = Covariates.checked(count, listed) if "input" in wanted else None
        reader = Reader.checked(p, columns, controls, "dt" in wanted, time_unit)
        names = moments.names_of("states", states, n) or moments.numbered("x", n)
        vars(self).update(
            transition=transition,
            process_noise=matrices.covariance("process_noise", process_noise, n, False),
            observation=observation,
            observation_noise=matrices.covariance("observation_noise", observation_noise, p, False),
            initial_mean=mean,
            initial_covariance=matrices.covariance(
                "initial_covariance", initial_covariance, n, False
            ),
            angles=_indices("angles", angles, names),
            states=names,
            _reader=reader,
        )
        vars(self)["observed_angles"] = _indices(
            "observed_angles", observed_angles, self.column_names
        )

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        given = {name: getattr(self, name) for name in NonlinearGaussian.__annotations__}
        reader, controls = self._reader, self._reader.controls
        given |= {"time_unit": reader.time_unit, "states": self.states, "columns": reader.columns}
        return given | {"inputs": controls and (controls.names or controls.size)}

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._reader.columns

    def _moved(self, x: Floats, t: int, controls: Floats | None) -> tuple[Floats, Floats]:
        return self._engine.transition(x, t=t, input=controls), self.process_noise

    def _seen(self, x: Floats, t: int) -> tuple[Floats, Floats]:
        return self._engine.observation(x, t=t), self.observation_noise

    @cached_property
    def _engine(self) -> "SigmaPoints":
        return SigmaPoints(self)


def _indices(what: str, given: Iterable[int | str], names: Sequence[str]) -> tuple[int, ...]:
    places: dict[Any, int] = {k: k for k in range(len(names))} | {
        own: k for k, own in enumerate(names)
    }
    listed = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    for own in listed:
        if isinstance(own, bool | np.bool_) or own not in list(places):
            raise ModelError(f"{what} lists {own!r}; give indices, or names from {list(names)}")
    return tuple(places[own] for own in listed)


def _extras_of(name: str, function: Any) -> tuple[str, ...]:
    """The arguments that a user's function takes beside the states."""
    if not callable(function):
        raise ModelError(f"{name} must be a function; for a matrix, use LinearGaussian")
    try:
        others = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:
        return ()
    required = [
        o.name
        for o in others
        if o.default is o.empty and o.kind not in (o.VAR_KEYWORD, o.VAR_POSITIONAL)
    ]
    for unknown in (own for own in required if own not in _EXTRAS[name]):
        raise ModelError(
            f"{name} has the argument {unknown!r}, but can be given only {_EXTRAS[name]}"
        )
    return tuple(required)


def _call(name: str, function: Function, wanted: Sequence[str], x: Floats, **extras: Any) -> Floats:
    try:
        images = np.array(function(x, **{own: extras[own] for own in wanted}), float, order="C")
    except (IndexError, ValueError) as error:
        raise ModelError(
            f"{name} failed on states of shape {x.shape}: {error}. It gets a state in each row, "
            "so write x[:, 0] for the first coordinate"
        ) from error
    return images[:, None] if images.ndim == 1 and len(images) == len(x) else images


class _Map:
    """One of the user's functions, with its noise."""

    def __init__(
        self, model: NonlinearGaussian, name: str, noise: Floats, angles: Sequence[int]
    ) -> None:
        self._name, self._function, self.noise = name, getattr(model, name), noise
        self._wanted, self._is_checked = _extras_of(name, self._function), False
        self._angles = list(angles)
        self._are_angles = np.isin(range(len(noise)), angles).astype(float)
        self._turning = np.isin(range(model.n_states), model.angles).astype(float)

    def __call__(self, x: Floats, **extras: Any) -> Floats:
        images = _call(self._name, self._function, self._wanted, x.copy(), **extras)
        if images.shape != (len(x), len(self.noise)):
            raise ModelError(
                f"{self._name} gave shape {images.shape} for states of shape {x.shape}, but must "
                f"give {(len(x), len(self.noise))}: a row for each, as np.column_stack makes"
            )
        if not self._is_checked and len(x) > 1:
            alone = self(x[1:2], **extras)[0]
            if (abs(alone - images[1]) > 1e-6 * abs(images).max(0)).any():
                raise ModelError(
                    f"{self._name} must treat each row of states by itself, and draw no noise; "
                    "does a sum or a norm lack axis=1?"
                )
            self._is_checked = True
        return images

    def tidy(self, values: Floats) -> Floats:
        if self._angles:
            values = values.copy()
            values[..., self._angles] = wrapped(values[..., self._angles])
        return values

    def linearise(
        self, belief: Floats, noise: Floats, **extras: Any
    ) -> tuple[Floats, Floats, Floats]:
        """A matrix, the mean image and the matrix times the mean. `noise` gains what they miss."""
        n, size = len(self._turning), len(noise)
        points, distances = np.empty((2 * n + 1, n)), np.empty(n)
        sigma.place(belief, self._turning, points, distances)
        images, matrix, centre = self(points, **extras), np.empty((size, n)), np.empty(size)
        if not sigma.linearise(
            belief, distances, images, self._are_angles, matrix, noise, centre, np.empty(size)
        ):
            point = points[np.argmin(np.isfinite(images).all(1))]
            raise ModelError(f"step {extras['t']}: {self._name} is not finite at the state {point}")
        return matrix, centre, matrix @ points[0]


class SigmaPoints(Engine):
    """Each step becomes linear about the present belief; the Kalman kernels do the rest."""

    def __init__(self, model: NonlinearGaussian) -> None:
        self.model = model
        self.opening = Mixture.of(
            [matrices.belief_of(model.initial_mean, model.initial_covariance)]
        )
        self.transition = _Map(model, "transition", model.process_noise, model.angles)
        self.observation = _Map(
            model, "observation", model.observation_noise, model.observed_angles
        )

    def tidy(self, means: Floats) -> Floats:
        return self.transition.tidy(means)

    def stepper(self) -> Stepper:
        return Stepper(self.model.n_states, len(self.observation.noise))

    def move(self, latest: Mixture, step: int, controls: Floats | None, length: float) -> Move:
        noise, n = self.transition.noise * length, self.model.n_states
        extras = {"t": step, "input": controls, "dt": length}
        matrix, centre, linear = self.transition.linearise(latest.beliefs[0], noise, **extras)
        drives = np.zeros((1, padded(n)))
        drives[0, :n] = self.tidy(centre) - linear
        return Move(matrix[None], noise[None], drives)

    def look(self, predicted: Mixture, step: int, y: Floats) -> Look:
        noise = self.observation.noise.copy()
        matrix, centre, linear = self.observation.linearise(predicted.beliefs[0], noise, t=step)
        return Look(matrix[None], noise[None], (linear + self.observation.tidy(y - centre))[None])

    def _walk(self, stepper: Stepper, record: Record, scores: Floats) -> Iterator[Step]:
        is_seen = np.asarray(~np.isnan(record.y).all(1))
        with Progress() as progress:
            for t, age in enumerate(record.ages.tolist()):
                progress.update("step {:,} of {:,}", t, len(scores))
                if age == 0:
                    step = stepper.begin(self.opening)
                else:
                    step = stepper.advance(step.after, self.move(step.after, age, *record.into(t)))
                look = self.look(step.after, age, record.y[t]) if is_seen[t] else None
                scores[t] = 0.0 if look is None else stepper.observe(step, look)
                yield step

    def step_scores(self, record: Record) -> Floats:
        scores = np.empty(len(record.y))
        for _ in self._walk(self.stepper(), record, scores):
            pass
        return scores

    def filtered(self, record: Record, n_last: int | None = None) -> States:
        stepper, scores = self.stepper(), np.empty(len(record.y))
        rows = np.arange(len(scores)) if n_last is None else record.last_rows(n_last)
        checks.check_size("the covariances of all steps", len(rows) * self.opening.beliefs.size)
        beliefs, kept = np.empty((len(rows), *self.opening.beliefs.shape)), 0
        for t, step in enumerate(self._walk(stepper, record, scores)):
            if t == rows[kept]:
                beliefs[kept], kept = step.after.beliefs, kept + 1
        out = stepper.summaries(beliefs, np.zeros((len(rows), 2)))
        return States(out._replace(scores=record.sums(scores)))

    def smoothed(self, record: Record) -> States:
        if not len(record.y):
            return self.filtered(record)
        stepper, scores = self.stepper(), np.empty(len(record.y))
        steps = list(self._walk(stepper, record, scores))
        parts = [stepper.smooth(steps[a:b]) for a, b in pairwise(record.offsets) if b > a]
        return States(jobs.gathered(parts)._replace(scores=record.sums(scores)))

    def seen(self, states: States, spreads: Spreads, ages: Ints, with_noise: bool) -> Seen:
        stepper, noise = self.stepper(), self.observation.noise
        means, covariances = (
            np.empty((len(ages), len(noise))),
            np.tile(noise * with_noise, (len(ages), 1, 1)),
        )
        for t, (mean, covariance) in enumerate(zip(states.out.means, spreads(), strict=True)):
            belief = stepper.begin(
                Mixture.of([matrices.belief_of(mean, covariance)])
            ).after.beliefs[0]
            matrix, means[t], _ = self.observation.linearise(belief, covariances[t], t=int(ages[t]))
            spread = belief[: len(mean), : len(mean)] @ matrix.T
            covariances[t] += spread.T @ spread
        return self.observation.tidy(means), covariances

    def simulate(self, record: Record, random: np.random.Generator) -> tuple[Floats, Floats, None]:
        model, n_steps = self.model, len(record.y)
        states = matrices.noise_from(model.process_noise, n_steps, random)
        y = matrices.noise_from(model.observation_noise, n_steps, random)
        states[:1] = model.initial_mean + matrices.noise_from(model.initial_covariance, 1, random)
        for t in range(n_steps):
            if t:
                controls, length = record.into(t)
                moved = self.transition(states[t - 1 : t], t=t, input=controls, dt=length)[0]
                states[t] = self.tidy(moved + np.sqrt(length) * states[t])
            y[t] += self.observation(states[t : t + 1], t=t)[0]
        return self.tidy(states), self.observation.tidy(y), None
