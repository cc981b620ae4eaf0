"""A target that switches between linear models."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from latens import checks, moments
from latens.arrays import Floats, Ints, log, padded, read_only
from latens.errors import ModelError
from latens.kalman import matrices
from latens.kalman.kernels import switching
from latens.kalman.kernels.stepping import run_on
from latens.kalman.kernels.system import System
from latens.kalman.linear import LinearGaussian
from latens.kalman.record import Reader, Record
from latens.kalman.results import Spreads
from latens.kalman.stepper import Look, Mixture, Move, Stepper
from latens.kalman.verbs import Engine, GaussianModel, Seen, States

_STAY = 0.95


class SwitchingGaussian(GaussianModel):
    """Linear models, the modes, of which a Markov chain picks one for each step.

    `models` is a list, or a dict by name. `transition[i, j]` is the chance of a switch from mode i
    to j in one row; one number is the chance of staying. States are matched by name, and one that
    a mode lacks is zero while that mode holds.

    Filtering is by interacting multiple models, and smoothing by expectation propagation. Both
    keep one Gaussian for each mode, so they are approximate. Results have the modes' `.probs`.

    >>> from latens import local_level
    >>> level = SwitchingGaussian({"calm": local_level(0.01), "jump": local_level(100)})
    >>> level.smooth([0.1, -0.2, 0.3, 9.8, 10.1, 9.9]).probs[:, 1].argmax().item()
    3
    """

    models: tuple[LinearGaussian, ...]
    transition: Floats
    initial: Floats

    def __init__(
        self,
        models: Sequence[LinearGaussian] | Mapping[Hashable, LinearGaussian],
        transition: ArrayLike = _STAY,
        initial: ArrayLike | None = None,
    ) -> None:
        named = dict(
            models
            if isinstance(models, Mapping)
            else enumerate(models if isinstance(models, Iterable) else ())
        )
        own, count = tuple(named.values()), len(named)
        if count < 2 or not all(isinstance(model, LinearGaussian) for model in own):
            raise ModelError("models must be a list or dict of at least two LinearGaussian models")
        chain = checks.numbers_of("transition", transition, 0, 2)
        if chain.ndim == 0:
            checks.require("transition", chain, (chain >= 0) & (chain <= 1), "a chance is 0 to 1")
            chain = np.where(np.eye(count), chain, (1 - chain) / (count - 1))
        chain = checks.distributions("transition", chain, 2)
        start = checks.distributions(
            "initial", np.full(count, 1 / count) if initial is None else initial, 1
        )
        if chain.shape != (count, count) or start.shape != (count,):
            raise ModelError(
                f"transition and initial must have {count} entries a side, one a model"
            )
        vars(self).update(
            models=own,
            transition=chain,
            initial=start,
            states=_shared_states(own),
            _mode_names=checks.labels("models", named, count),
            _reader=_shared_reader(own),
        )

    @property
    def modes(self) -> tuple[Any, ...]:
        return self._mode_names

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        models = dict(zip(self.modes, self.models, strict=True))
        return {"models": models, "transition": self.transition, "initial": self.initial}

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {len(self.models)} modes)"

    @cached_property
    def _engine(self) -> "Interacting":
        return Interacting(self)


def _is_unnamed(model: LinearGaussian) -> bool:
    return model.states == moments.numbered("x", model.n_states)


def _shared_states(models: Sequence[LinearGaussian]) -> tuple[str, ...]:
    named = [name for model in models if not _is_unnamed(model) for name in model.states]
    states = tuple(dict.fromkeys(named)) or models[0].states
    if any(_is_unnamed(model) and model.n_states != len(states) for model in models):
        raise ModelError("models with different states need names for them, as states=")
    if named and not set.intersection(*(set(m.states) for m in models if not _is_unnamed(m))):
        raise ModelError(f"the models have no state in common; their states are {list(states)}")
    return states


def _shared_reader(models: Sequence[LinearGaussian]) -> Reader:
    topics = ("number of columns", "columns", "inputs", "kind of time", "time_unit")
    shared = []
    for topic, values in zip(topics, zip(*(m._reader for m in models), strict=True), strict=True):
        if len(given := set(values) - {None}) > 1:
            raise ModelError(f"the models must agree in their {topic}")
        shared.append(given.pop() if given else None)
    return Reader._make(shared)


class _Stacks(NamedTuple):
    """All modes' matrices in one system, and (T, K, ...) what each row needs of them."""

    system: System
    moves: Ints
    looks: Ints
    drives: Floats
    y: Floats


class Interacting(Engine):
    def __init__(self, model: SwitchingGaussian) -> None:
        self.model, self._engines, n = model, [own._engine for own in model.models], model.n_states
        self._places = [
            np.eye(n) if _is_unnamed(own) else np.eye(n)[[*map(model.states.index, own.states)]]
            for own in model.models
        ]
        """For each mode, the matrix that picks its states from all."""
        self._starts = []
        for own, place in zip(model.models, self._places, strict=True):
            rows, covariance = place.argmax(1), np.zeros((n, n))
            covariance[np.ix_(rows, rows)] = own.initial_covariance
            self._starts.append((own.initial_mean @ place, covariance))
        beliefs = [matrices.belief_of(*start) for start in self._starts]
        self.opening = Mixture.of(beliefs, log(model.initial))

    def stepper(self) -> Stepper:
        return Stepper(
            self.model.n_states, self.model._reader.n_columns, log(self.model.transition)
        )

    def _widened(self, k: int, move: Move) -> Move:
        place = self._places[k]
        drives = (
            move.drives[:, : len(place)] @ place @ np.eye(place.shape[1], padded(place.shape[1]))
        )
        return Move(place.T @ move.transitions @ place, place.T @ move.noises @ place, drives)

    def move(self, latest: Mixture, step: int, controls: Floats | None, length: float) -> Move:
        moves = [
            self._widened(k, own.move(latest, step, controls, length))
            for k, own in enumerate(self._engines)
        ]
        return Move(*map(np.concatenate, zip(*moves, strict=True)))

    def look(self, predicted: Mixture, step: int, y: Floats) -> Look:
        looks = [own.look(predicted, step, y) for own in self._engines]
        parts = [(a @ place, b, c) for (a, b, c), place in zip(looks, self._places, strict=True)]
        return Look(*map(np.concatenate, zip(*parts, strict=True)))

    def _stacks(self, record: Record) -> _Stacks:
        ages, parts, columns = record.ages, [], []
        n_moves = n_looks = 0
        for k, engine in enumerate(self._engines):
            system, _, steps, _ = engine.job(record)
            drives = (
                steps.drives if len(steps.drives) else np.zeros((len(ages), len(system.floors)))
            )
            move = self._widened(k, Move(*_alike(system[0], system[1]), drives))
            looks, errors = _alike(system.observation @ self._places[k], system.observation_noise)
            own_moves = np.minimum(steps.moves if len(steps.moves) else ages, len(move.noises) - 1)
            own_looks = np.minimum(ages, len(looks) - 1)
            parts.append((move.transitions, move.noises, looks, errors))
            columns.append((n_moves + own_moves, n_looks + own_looks, move.drives, steps.y))
            n_moves, n_looks = n_moves + len(move.noises), n_looks + len(looks)
        a, b, c, d = map(np.concatenate, zip(*parts, strict=True))
        moves, rows, drives, y = (np.stack(own, 1) for own in zip(*columns, strict=True))
        system = System(a, b, c, d, np.zeros(self.model.n_states), True)
        return _Stacks(system, moves, rows, drives, read_only(y))

    def _run(
        self, record: Record, n_last: int | None, smooths: bool = False
    ) -> tuple[States, Floats]:
        stepper, scores = self.stepper(), np.empty(len(record.y))
        system, moves, looks, drives, y = self._stacks(record)
        kept = record.offsets if n_last is None else n_last * np.arange(len(record.offsets))
        checks.check_size("the covariances of all steps", int(kept[-1]) * self.opening.beliefs.size)
        beliefs, chances = (np.empty((kept[-1], *own.shape)) for own in self.opening)
        for (first, stop), (start, end) in zip(
            pairwise(record.offsets), pairwise(kept), strict=True
        ):
            if first == stop:
                continue
            rows, own = slice(first, stop), (beliefs[start:end], chances[start:end])
            beliefs[start], chances[start] = self.opening
            memory = (stepper.work, stepper.room, *own)
            switching.filter_modes(
                system, moves[rows], looks[rows], drives[rows], y[rows], *memory, scores[rows]
            )
            if smooths:
                stepper.smooth_modes(system, moves[rows], drives[rows], Mixture(*own))
        if n_last == 1:
            # An empty sequence left its entry unwritten.
            is_empty = np.diff(record.offsets) == 0
            beliefs[is_empty], chances[is_empty] = self.opening
        out = stepper.summaries(beliefs, chances)._replace(scores=record.sums(scores))
        return States(out, np.exp(chances[:, :-1]), beliefs), scores

    def step_scores(self, record: Record) -> Floats:
        return self._run(record, 1)[1]

    def filtered(self, record: Record, n_last: int | None = None) -> States:
        return self._run(record, n_last)[0]

    def smoothed(self, record: Record) -> States:
        return self._run(record, None, smooths=True)[0]

    def seen(self, states: States, spreads: Spreads, ages: Ints, with_noise: bool) -> Seen:
        assert states.probs is not None
        assert states.beliefs is not None
        stepper, alone = self.stepper(), np.zeros((len(ages), 2))
        signals, covariances = [], []
        for k, (engine, place) in enumerate(zip(self._engines, self._places, strict=True)):
            own = stepper.summaries(states.beliefs[:, k : k + 1].copy(), alone)
            signals.append(engine.signal(own.means @ place.T, ages))
            spread = Spreads(own).seen_through(engine.at("observation", ages) @ place)
            covariances.append(spread + with_noise * engine.at("observation_noise", ages))
        means = np.einsum("tk,ktp->tp", states.probs, signals)
        gaps, weights = signals - means, states.probs.T[..., None, None]
        terms = np.where(weights > 0, covariances + gaps[..., None] * gaps[..., None, :], 0.0)
        return means, (weights * terms).sum(0)

    def simulate(self, record: Record, random: np.random.Generator) -> tuple[Floats, Floats, Ints]:
        model, ages, stacks = self.model, record.ages, self._stacks(record)
        bounds = np.vstack([model.transition, model.initial]).cumsum(1)[:, :-1]
        choices = (random.random(len(ages))[:, None, None] >= bounds).sum(2).tolist()
        path = [-1]
        for choice in choices:
            path.append(choice[path[-1]])
        modes = np.array(path[1:], np.int64)
        moves, n = stacks.moves[ages, modes], model.n_states
        states = matrices.noise_from(stacks.system.process_noise, len(ages), random, moves)
        states += stacks.drives[ages, modes, :n]
        for mean, covariance in (self._starts[k] for k in modes[:1]):
            states[0] = mean + matrices.noise_from(matrices.finite_part(covariance), 1, random)[0]
        run_on(stacks.system.transition, moves, ages, states)
        y = matrices.noise_from(
            stacks.system.observation_noise, len(ages), random, stacks.looks[ages, modes]
        )
        for k, (engine, place) in enumerate(zip(self._engines, self._places, strict=True)):
            y[modes == k] += engine.signal(states[modes == k] @ place.T, ages[modes == k])
        return states, y, modes


def _alike(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Two stacks, made as long as each other."""
    rows = np.arange(max(len(a), len(b)))
    return a[rows.clip(max=len(a) - 1)], b[rows.clip(max=len(b) - 1)]
