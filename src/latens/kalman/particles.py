"""The methods through which a `ParticleFilter` sees a linear or nonlinear Gaussian model."""

import math
from typing import Any

import numpy as np

from latens.arrays import Floats
from latens.errors import DataError, ModelError
from latens.kalman.matrices import noise_from, spectrum
from latens.kalman.record import Reader
from latens.parameters import wrapped


class ParticleMethods:
    partial_rows = True
    angles: tuple[int, ...] = ()
    observed_angles: tuple[int, ...] = ()
    initial_mean: Floats
    initial_covariance: Floats
    states: tuple[str, ...]
    _reader: Reader

    def _moved(self, x: Floats, t: int, controls: Floats | None) -> tuple[Floats, Floats]:
        """The next states' means, and the covariance about them."""
        raise NotImplementedError

    def _seen(self, x: Floats, t: int) -> tuple[Floats, Floats]:
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...]:
        return self.states

    def sample_initial(self, n: int, rng: np.random.Generator) -> Floats:
        if self._reader.is_continuous:
            raise ModelError("particles take one step a row; a continuous model needs discretising")
        if np.isinf(self.initial_covariance).any():
            raise ModelError("particles cannot start diffuse; give a finite initial_covariance")
        return self.initial_mean + noise_from(self.initial_covariance, n, rng)

    def sample_next(self, x: Floats, t: int, input: Any, rng: np.random.Generator) -> Floats:
        means, noise = self._moved(x, t, self._reader.controls_in(input, t))
        return means + noise_from(noise, len(x), rng)

    def log_transition(self, x_next: Floats, x: Floats, t: int, input: Any) -> Floats:
        means, noise = self._moved(x, t, self._reader.controls_in(input, t))
        return _log_density(x_next - means, self.angles, noise, "process_noise")

    def sample_observation(self, x: Floats, t: int, rng: np.random.Generator) -> Floats:
        means, noise = self._seen(x, t)
        return means + noise_from(noise, len(x), rng)

    def log_observation(self, y: Any, x: Floats, t: int) -> Floats:
        means, noise = self._seen(x, t)
        if np.size(y) != len(noise):
            raise DataError(f"y has {np.size(y)} columns, but the model needs {len(noise)}")
        return _log_density(np.ravel(y) - means, self.observed_angles, noise, "observation_noise")


def _log_density(errors: Floats, angles: tuple[int, ...], covariance: Floats, name: str) -> Floats:
    if angles:
        errors[:, angles] = wrapped(errors[:, angles])
    if not (is_seen := ~np.isnan(errors[0])).all():
        errors, covariance = errors[:, is_seen], covariance[np.ix_(is_seen, is_seen)]
    deviations, values, vectors = spectrum(covariance)
    if not values[0]:
        raise ModelError(f"{name} is singular, so particles cannot be weighed by its density")
    scaled = errors @ (vectors / deviations[:, None] / np.sqrt(values))
    volume = np.log(2 * math.pi * values * deviations**2).sum()
    return np.asarray(-0.5 * (np.einsum("ij,ij->i", scaled, scaled) + volume))
