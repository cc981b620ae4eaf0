"""A linear model's matrices at each step, and inference with them."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Floats, Ints, padded, read_only
from latens.checks import check_size
from latens.errors import DataError, ModelError
from latens.kalman import matrices, passes, timing
from latens.kalman.jobs import Job, steps_of, system_of
from latens.kalman.kernels.forward import Output
from latens.kalman.kernels.stepping import run_on
from latens.kalman.kernels.system import System
from latens.kalman.record import Record
from latens.kalman.results import Spreads
from latens.kalman.stepper import Look, Mixture, Move, Stepper
from latens.kalman.verbs import Engine, Seen, States

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

AXES = {
    "transition": 2,
    "process_noise": 2,
    "observation": 2,
    "observation_noise": 2,
    "control": 2,
    "offset": 1,
    "initial_mean": 1,
    "initial_covariance": 2,
}
"""Of each parameter, unless it varies with time."""


class Dynamics(Engine):
    def __init__(self, model: "LinearGaussian") -> None:
        self.model = model
        given = {name: vars(model).get(name) for name in AXES}
        self.varying = {k: len(v) for k, v in given.items() if v is not None and v.ndim > AXES[k]}
        """The number of steps that each parameter that varies is given for."""
        self._notes: tuple[float, dict[str, int]] = (1.0, {})
        self._latest: tuple[float, System, Floats | None] | None = None

    @cached_property
    def start(self) -> Floats:
        return matrices.belief_of(self.model.initial_mean, self.model.initial_covariance)

    @cached_property
    def opening(self) -> Mixture:  # type: ignore[override]
        return Mixture.of([self.start])

    def stationary(self) -> Floats:
        from scipy import linalg

        model = self.model
        if self.varying.keys() & {"transition", "process_noise"}:
            raise ModelError("dynamics that vary with time have no stationary covariance")
        roots = np.linalg.eigvals(model.transition)
        if (roots.real.max() if model.continuous else abs(roots).max() - 1) > -1e-12:
            raise ModelError("the transition is not stable, so there is no stationary covariance")
        moves, (scales, _) = linalg.matrix_balance(model.transition, permute=False, separate=True)
        units = np.outer(scales, scales)
        if model.continuous:
            solved = linalg.solve_continuous_lyapunov(moves, -model.process_noise / units)
        else:
            solved = linalg.solve_discrete_lyapunov(moves, model.process_noise / units, "bilinear")
        solved[np.diag_indices_from(solved)] = solved.diagonal().clip(0)
        return read_only(np.asarray(matrices.symmetric(solved) * units))

    def require_steps(self, n_steps: int) -> None:
        for name, count in self.varying.items():
            if count < n_steps:
                raise DataError(
                    f"{name} is given for {count} steps, but {n_steps} are needed; entry t is for "
                    "step t of each sequence, or for the move into it"
                )

    def at(self, name: str, ages: Ints | int) -> Floats:
        """A parameter at some steps; just as it is, unless it varies."""
        values: Floats = getattr(self.model, name)
        return values[ages] if name in self.varying else values

    def matrices_into(self, step: int, length: float) -> tuple[Floats, Floats, Floats | None]:
        """The transition, noise and control into one step."""
        self.require_steps(step + 1)
        system, control = self._system(length if self.model.continuous else 1.0)
        moves, noises = system.transition, system.process_noise
        control = control[step] if control is not None and control.ndim == 3 else control
        return moves[min(step, len(moves) - 1)], noises[min(step, len(noises) - 1)], control

    def _discretised(self, lengths: Floats) -> tuple[System, Floats | None]:
        model = self.model
        check_size("the transitions of these uneven steps", 2 * len(lengths) * model.n_states**2)
        moves, noise, control = model.transition, model.process_noise, model.control
        if model.continuous:
            moves, noise, control = timing.discretise(moves, noise, control, lengths)
            control = control[0] if control is not None and len(lengths) == 1 else control
        return system_of(moves, noise, model.observation, model.observation_noise), control

    def _system(self, length: float) -> tuple[System, Floats | None]:
        latest = self._latest
        if latest is None or latest[0] != length:
            latest = self._latest = (length, *self._discretised(np.array([length])))
        return latest[1:]

    def job(self, record: Record) -> Job:
        if self.varying:
            self.require_steps(int(np.diff(record.offsets).max()))
        y, moves, drives = record.y, None, None
        if record.lengths is not None and (is_odd := record.lengths != record.usual).any():
            moves = is_odd.cumsum() * is_odd
            system, control = self._discretised(np.append(record.usual, record.lengths[is_odd]))
        else:
            system, control = self._system(record.usual)
        if control is not None and record.inputs is not None:
            if control.ndim == 3:
                control = control[record.ages if moves is None else moves]
            drives = matrices.apply(control, record.inputs)
        notes = self._notes = self._notes if self._notes[0] == record.usual else (record.usual, {})
        if self.model.offset is not None:
            y = read_only(y - self.at("offset", record.ages if "offset" in self.varying else 0))
        return Job(system, self.start, steps_of(y, record.offsets, moves, drives), notes[1])

    def signal(self, states: Floats, ages: Ints | int) -> Floats:
        seen = matrices.apply(self.at("observation", ages), states)
        return seen if self.model.offset is None else seen + self.at("offset", ages)

    def scores(self, record: Record) -> Floats:
        return passes.scores(self.job(record))

    def step_scores(self, record: Record) -> Floats:
        return passes.innovations(self.job(record)).step_scores

    def filtered(self, record: Record, n_last: int | None = None) -> States:
        return States(passes.filtered(self.job(record), n_last))

    def smoothed(self, record: Record) -> States:
        return States(passes.smoothed(self.job(record))[0])

    def seen(self, states: States, spreads: Spreads, ages: Ints, with_noise: bool) -> Seen:
        return self.signal(states.out.means, ages), partial(self._spread, spreads, ages, with_noise)

    def _spread(self, spreads: Spreads, ages: Ints, with_noise: bool) -> Floats:
        check_size("the covariances of all columns", len(ages) * len(self.model.column_names) ** 2)
        own = spreads.seen_through(self.at("observation", ages))
        return own + self.at("observation_noise", ages) if with_noise else own

    def stepper(self) -> Stepper:
        return Stepper(self.model.n_states, len(self.model.column_names))

    def move(self, latest: Mixture, step: int, controls: Floats | None, length: float) -> Move:
        transition, noise, control = self.matrices_into(step, length)
        drives = np.zeros((1, padded(len(noise))))
        if control is not None and controls is not None:
            drives[0, : len(noise)] = control @ controls
        return Move(transition[None], noise[None], drives)

    def look(self, predicted: Mixture, step: int, y: Floats) -> Look:
        self.require_steps(step + 1)
        y = y if self.model.offset is None else y - self.at("offset", step)
        observation, noise = self._sensors
        looks = observation[step][None] if len(observation) > 1 else observation
        return Look(looks, noise[step][None] if len(noise) > 1 else noise, y[None])

    @cached_property
    def _sensors(self) -> tuple[Floats, Floats]:
        return np.array(self.model.observation, ndmin=3), np.array(
            self.model.observation_noise, ndmin=3
        )

    def simulate(self, record: Record, random: np.random.Generator) -> tuple[Floats, Floats, None]:
        model, (system, _, steps, _), ages = self.model, self.job(record), record.ages
        moves, firsts = steps.moves if len(steps.moves) else ages, ages == 0
        states = matrices.noise_from(system.process_noise, len(ages), random, moves)
        if len(steps.drives):
            states += steps.drives[:, : model.n_states]
        start = matrices.finite_part(model.initial_covariance)
        states[firsts] = model.initial_mean + matrices.noise_from(start, int(firsts.sum()), random)
        run_on(system.transition, moves, ages, states)
        errors = matrices.noise_from(self.at("observation_noise", ages), len(ages), random)
        return states, self.signal(states, ages) + errors, None

    def posterior_paths(
        self, record: Record, smoothed: Output, n_paths: int, random: np.random.Generator
    ) -> Floats:
        """Durbin and Koopman's method: the smoother errs on simulated data as on the real."""
        if smoothed.has_flats.any():
            raise DataError("the data does not settle the diffuse start, so no path can be drawn")
        paths = np.empty((n_paths, *smoothed.means.shape))
        for path in paths:
            states, y, _ = self.simulate(record, random)
            copy = record._replace(y=read_only(np.where(np.isnan(record.y), np.nan, y)))
            path[:] = smoothed.means + (states - self.smoothed(copy).out.means)
        return paths
