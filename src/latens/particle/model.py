"""The particle filter and its verbs."""

import copy
import inspect
import numbers
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from latens import checks, storage
from latens.arrays import Array, Floats, Seed
from latens.errors import DataError, ModelError
from latens.future import split_off_future
from latens.moments import Sample, numbered
from latens.particle import smoothing
from latens.particle.calls import Calls, as_rows, columns_of, method, names_of, optional
from latens.particle.cloud import Cloud
from latens.particle.forecast import forecast
from latens.particle.generator import draw_seed, seeded
from latens.particle.online import OnlineParticles
from latens.particle.protocol import ParticleModel
from latens.particle.resampling import SCHEMES
from latens.particle.results import Forecast, Posterior, Smoothed
from latens.particle.run import Run
from latens.particle.steps import Step, Steps, each_input
from latens.sequences import as_sequences

_REQUIRED = {
    "sample_initial": "n, rng",
    "sample_next": "x, t, input, rng",
    "log_observation": "y, x, t",
}


class ParticleFilter(checks.Frozen, storage.Savable):
    """Sequential importance sampling for any `ParticleModel`.

    It resamples, by the scheme `resampling`, whenever the effective sample size is under
    `ess_threshold` times `n_particles`; `resampling=None` never does. A whole number as `rng`
    gives the same result on every call, and a `Generator` a new one.

    Every verb takes `y` as (T,) or (T, p), a frame, or `Sequences`; NaN and None are gaps.
    A pass costs O(T n) time. Only smoothing keeps the particles of more than one step.

    >>> class Walk:
    ...     def sample_initial(self, n, rng):
    ...         return rng.normal(0, 1, n)
    ...     def sample_next(self, x, t, input, rng):
    ...         return rng.normal(x, 1)
    ...     def log_observation(self, y, x, t):
    ...         return -0.5 * (y - x) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> ParticleFilter(Walk(), 100_000).filter([1.0, None, 3.3]).means[:, 0].round(1)
    array([0.5, 0.5, 2.5])
    """

    model: Any
    n_particles: int
    rng: Seed
    resampling: str | None
    ess_threshold: float

    def __init__(
        self,
        model: ParticleModel,
        n_particles: int = 1000,
        rng: Seed = 0,
        *,
        resampling: str | None = "systematic",
        ess_threshold: float = 0.5,
    ) -> None:
        if isinstance(model, type) and inspect.isfunction(vars(model).get("sample_initial")):
            raise ModelError(f"model is a class; pass an instance, {model.__name__}(...)")
        for name, signature in _REQUIRED.items():
            if name != "log_observation" or not optional(model, "update_particles"):
                method(model, name, signature, "a particle filter")
        n_particles = checks.whole_number("n_particles", n_particles, 1)
        checks.check_size("these particles", 8 * n_particles)
        checks.one_of("resampling", resampling, (*SCHEMES, None))
        if checks.non_negative("ess_threshold", ess_threshold) > 1:
            raise ModelError(f"ess_threshold is a share from 0 to 1, not {ess_threshold!r}")
        checks.generator(rng)
        vars(self).update(model=model, n_particles=n_particles, rng=rng, resampling=resampling)
        vars(self).update(ess_threshold=float(ess_threshold))

    def log_likelihood(self, y: Any, inputs: Any = None) -> float:
        """The log of an unbiased estimate of p(y); -inf if every particle is ruled out."""
        return self._scored(y, inputs).log_likelihood

    def sequence_log_likelihoods(self, y: Any, inputs: Any = None) -> Floats:
        """That of each sequence; 0 for an empty one."""
        run = self._scored(y, inputs)
        return np.array([scores.sum() for scores in run.data.split(run.scores)])

    def step_log_likelihoods(self, y: Any, inputs: Any = None) -> Floats:
        """log p(y[t] | earlier steps), (T,); -inf from an impossible step to its sequence's end."""
        return self._scored(y, inputs).scores

    def filter(self, y: Any, inputs: Any = None, *, quantiles: Iterable[float] = ()) -> Posterior:
        """The state at each step t, given y up to t.

        Quantiles that are not listed in `quantiles` cost a second pass when first wanted.
        """
        levels = [checks.proportion("each of quantiles", q) for q in np.ravel([quantiles]).tolist()]
        run = self._run(y, inputs)
        summary = run.summary(levels)
        run.warn()
        names = names_of(self.model, summary.packed.shape[2])
        return Posterior(summary, partial(run.again, slice(None)), names, run.data, run.trace())

    def smooth(self, y: Any, inputs: Any = None, *, n_paths: int | None = None) -> Smoothed:
        """The state at each step, given all of y, from `n_paths` paths; by default `n_particles`.

        The model needs `log_transition`. Time and memory are O(T (n_particles + n_paths)).
        """
        n_paths = self.n_particles if n_paths is None else n_paths
        run, paths = self._paths(y, inputs, checks.whole_number("n_paths", n_paths, 1), self.rng)
        summary = smoothing.describe(run, paths, ())
        names = names_of(self.model, summary.packed.shape[2])
        result = Smoothed(
            summary, partial(smoothing.describe, run, paths), names, run.data, run.trace()
        )
        result.paths = paths.swapaxes(0, 1)
        return result

    def sample_posterior(self, y: Any, n: int = 1, rng: Seed = None, inputs: Any = None) -> Array:
        """`n` paths drawn from p(states | y): (n, T) or (n, T, d)."""
        return self._paths(y, inputs, checks.whole_number("n", n, 1), rng)[1].swapaxes(0, 1)

    def forecast(
        self, y: Any, steps: int = 1, inputs: Any = None, *, future_inputs: Any = None
    ) -> Forecast:
        """The states of the `steps` steps after `y`, and their observations if the model draws any.

        With inputs, those of the coming steps are `future_inputs`, or `steps` more rows.
        """
        steps, data = checks.whole_number("steps", steps, 1), as_sequences(y)
        checks.check_size("this forecast", 2 * len(data) * steps)
        if future_inputs is None and (inputs is not None or data.inputs):
            inputs, future_inputs = split_off_future(data, inputs, steps)
        run = self._run(y, inputs)
        result = forecast(run, _inputs_of(steps, future_inputs, "future_inputs"))
        run.warn()
        return result

    def sample(self, n: int, rng: Seed = None, inputs: Any = None) -> Sample:
        """Simulate `n` steps. The model needs `sample_observation`."""
        method(self.model, "sample_observation", "x, t, rng", "sampling")
        checks.check_size("this sample", 2 * checks.whole_number("n", n, 0))
        calls, random = Calls(self.model), seeded(_seed_from(rng))
        cloud, states, readings = Cloud(calls, 1, SCHEMES["systematic"], 0.0, random), [], []
        for given in _inputs_of(n, inputs, "inputs") or [None]:
            cloud.move(Step(None, False, given))
            states.append(calls.reported(cloud.x, cloud.t).copy())
            readings.append(calls.observations(cloud.x, cloud.t, random).copy())
        x, y = np.concatenate(states), np.concatenate(readings)
        columns = columns_of(self.model) or numbered("y", as_rows(y).shape[1])
        return Sample(x[:n], y.reshape(len(y), -1)[:n], names_of(self.model, x.shape[1]), columns)

    def online(self, lag: int) -> OnlineParticles:
        """The filter that a `Tracker` drives."""
        return OnlineParticles(self.cloud(Calls(self.model), seeded(self.seed())), lag)

    def seed(self) -> int:
        """That of the next run."""
        return _seed_from(self.rng)

    def cloud(self, calls: Calls, random: np.random.Generator) -> Cloud:
        """The belief before the first step."""
        share = 0.0 if self.resampling is None else self.ess_threshold
        least = np.inf if share == 1 else share * self.n_particles
        return Cloud(
            calls, self.n_particles, SCHEMES[self.resampling or "systematic"], least, random
        )

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        method(self.model, "parameters", "", "saving")
        return {**vars(self), "rng": self.saved_rng()}

    def saved_rng(self) -> int | None:
        """A `Generator` is saved as the seed of its next run."""
        return None if self.rng is None else _seed_from(copy.deepcopy(self.rng))

    def __repr__(self) -> str:
        return f"ParticleFilter({type(self.model).__name__}, {self.n_particles} particles)"

    def _run(self, y: Any, inputs: Any, seed: int | None = None) -> Run:
        steps = Steps(as_sequences(y, inputs, columns_of(self.model)))
        return Run(self, steps, self.seed() if seed is None else seed)

    def _scored(self, y: Any, inputs: Any) -> Run:
        run = self._run(y, inputs)
        for _ in run.clouds(must_be_possible=False):
            pass
        run.warn(4)
        return run

    def _paths(self, y: Any, inputs: Any, n_paths: int, rng: Seed) -> tuple[Run, Array]:
        method(self.model, "log_transition", "x_next, x, t, input", "smoothing")
        run = self._run(y, inputs, _seed_from(rng))
        paths, variety = smoothing.draw_paths(run, n_paths)
        if not run.warn(4):
            smoothing.warn_if_merged(run, variety, min(n_paths, self.n_particles))
        return run, paths


def _seed_from(rng: Seed) -> int:
    random = checks.generator(rng)
    return int(rng) if isinstance(rng, numbers.Integral) else draw_seed(random)


def _inputs_of(n: int, inputs: Any, name: str) -> list[Any]:
    try:
        columns = as_sequences(np.empty((n, 0)), inputs).inputs
    except DataError as error:
        raise DataError(f"{name}: {error}" if name != "inputs" else str(error)) from None
    return list(islice(each_input({key: own.copy() for key, own in columns.items()}), n))
