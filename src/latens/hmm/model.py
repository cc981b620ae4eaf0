"""The hidden Markov model and its verbs."""

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, Seed, log, padded, read_only
from latens.checks import check_size
from latens.covariates import Covariates
from latens.emissions import Emission
from latens.errors import DataError, ImpossibleEvidenceError, ModelError, RowError
from latens.frames import is_frame
from latens.future import split_off_future
from latens.hmm import em, posterior, tasks
from latens.hmm.chain import Chain
from latens.hmm.fitted import Fit
from latens.hmm.forecast import Forecast, project
from latens.hmm.online import OnlineHMM
from latens.hmm.passes import Outcome, Totals, run
from latens.hmm.results import Path, Posterior, Sample
from latens.hmm.steps import check_readers, read_labels
from latens.hmm.trellis import Job
from latens.parameters import NOTHING, Parameter, read_known
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences

_SCORE = tasks.Score()
_JOINT_BLOCK = 1 << 18


class HMM(checks.Frozen):
    """A hidden Markov model with K states.

    `initial` (K,) is the distribution at the first observation, and `transition[i, j]` the
    probability of moving from i to j. `transition` is a dense or SciPy sparse (K, K) matrix, or
    a list or dict of them, one for each action; `inputs[t]` then picks the move into step t.
    It may also be a `LogisticTransition` or a `SemiMarkov`.

    `states` names the states. `columns` names the observed columns, so that those of a data
    frame are matched by name. `action` names the column of `inputs` that holds the actions.

    Every verb takes `y` as (T,) or (T, D), a frame, or `Sequences`; NaN and None are gaps.
    `labels` gives the state at the steps where it is known, and None elsewhere.
    A pass costs O(T K^2), or O(T non-zeros) if few moves are allowed.

    >>> from latens import Categorical
    >>> results = Categorical([[0.6, 0.4], [0.2, 0.8]], symbols=["some", "none"])
    >>> student = HMM([1, 0], [[0.8, 0.2], [0.3, 0.7]], results, states=["working", "idle"])
    >>> student.smooth([None, "none", "none"]).probs[:, 0].round(2)
    array([1.  , 0.59, 0.46])
    """

    emission: Emission
    states: tuple[Any, ...]
    columns: tuple[str, ...] | None
    action: str
    _chain: Chain

    def __init__(
        self,
        initial: ArrayLike,
        transition: Any,
        emission: Emission,
        states: Iterable[Hashable] | None = None,
        *,
        columns: Iterable[str] | None = None,
        action: str = "action",
    ) -> None:
        chain = Chain.checked(initial, transition)
        n_states = len(chain.opening)
        if not isinstance(emission, Emission):
            raise ModelError(f"emission must be one such as Gaussian(...), not {emission!r}")
        if emission.n_states != n_states:
            raise ModelError(f"emission has {emission.n_states} states, but initial has {n_states}")
        names = None if columns is None else checks.labels("columns", columns, emission.n_dims)
        if not all(isinstance(name, str) for name in (action, *(names or ()))):
            raise ModelError("columns and action must be strings")
        vars(self).update(
            _chain=chain,
            emission=emission,
            states=checks.labels("states", range(n_states) if states is None else states, n_states),
            columns=names,
            action=action,
        )

    @property
    def n_states(self) -> int:
        return self.emission.n_states

    @property
    def initial(self) -> Floats:
        return read_only(self._chain.opening)

    @property
    def transition(self) -> Any:
        """(K, K), or one for each of `actions`; sparse if it was given so."""
        return self._chain.transition if self.actions is None else self._chain.matrices

    @property
    def actions(self) -> tuple[Any, ...] | None:
        return self._chain.form.actions

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or else names made up for tables and plots."""
        n_dims = self.emission.n_dims
        return self.columns or (("y",) if n_dims == 1 else tuple(f"y{d}" for d in range(n_dims)))

    @property
    def _covariates(self) -> tuple[Covariates, ...]:
        return self._chain.covariates + self.emission.covariates

    @property
    def covariates(self) -> tuple[str, ...]:
        """The numeric inputs that the transitions or the emission read."""
        return tuple(dict.fromkeys(name for own in self._covariates for name in own.labels))

    @property
    def reads_inputs(self) -> bool:
        return self.actions is not None or bool(self._covariates)

    def name_states(self, states: Ints) -> Array:
        """The names of states given by index."""
        if self.states == tuple(range(self.n_states)):
            return states
        return np.fromiter(self.states, object)[states]

    def log_likelihood(self, y: Any, inputs: Any = None, *, labels: Any = None) -> float:
        """log p(y), or -inf if `y` is impossible. Memory does not grow with T K."""
        return run(self._prepare(y, inputs, labels)[1], _SCORE).log_likelihood

    def sequence_log_likelihoods(self, y: Any, inputs: Any = None) -> Floats:
        """log p(y) of each sequence; 0 for an empty one."""
        data, job = self._prepare(y, inputs)
        scores = np.zeros(len(data))
        for outcome in run(job, _SCORE).outcomes:
            np.add.at(scores, _sequences_of(data, outcome), outcome.scores)
        return scores

    def step_log_likelihoods(self, y: Any, inputs: Any = None, *, labels: Any = None) -> Floats:
        """log p(y[t] | earlier steps), (T,); -inf from an impossible step to its sequence's end."""
        return _step_scores(self._prepare(y, inputs, labels)[1])

    def log_joint(self, y: Any, states: ArrayLike, inputs: Any = None) -> float:
        """log p(y, states) for a path of state indices: (T,), or a column of the data's frame."""
        data, job = self._prepare(y, inputs)
        path = np.asarray(states)
        if path.shape != (len(job.rows),) or not np.isin(path, np.arange(self.n_states)).all():
            raise DataError(
                f"states must be {len(job.rows)} indices, each from 0 to {self.n_states - 1}"
            )
        if is_frame(states) and data.origin.rows is not None:
            path = path[data.origin.rows]
        path, firsts = path.astype(np.int64), job.offsets[:-1]
        later = np.delete(np.arange(len(path)), firsts)
        chain, actions = self._chain.over(job.drivers)
        stages = chain.stages_along(path, job.offsets)
        taken = actions[later] if len(actions) else 0
        moves = chain.probability_of(taken, stages[later - 1], stages[later])
        total = log(self.initial[path[firsts]]).sum() + log(moves).sum()
        block = max(1, _JOINT_BLOCK // padded(self.n_states))
        for first in range(0, len(path), block):
            visited = path[first : first + block]
            densities = self.emission.log_density_of_rows(job.rows[first : first + block])
            total += densities[np.arange(len(visited)), visited].sum()
        return float(total)

    def filter(self, y: Any, inputs: Any = None, *, labels: Any = None) -> Posterior:
        """P(state at t | y up to t), (T, K)."""
        data, job = self._prepare(y, inputs, labels)
        return Posterior(*_per_step(data, job, tasks.Filter, self.n_states), self, data)

    def smooth(
        self, y: Any, inputs: Any = None, *, pairwise: bool = False, labels: Any = None
    ) -> Posterior:
        """P(state at t | all of y), (T, K); with `pairwise`, also that of each move."""
        data, job = self._prepare(y, inputs, labels)
        if not pairwise:
            return Posterior(*_per_step(data, job, tasks.Smooth, self.n_states), self, data)
        check_size("pairwise marginals", data.n_steps * self.n_states**2)
        probs, log_likelihood = _per_step(data, job, tasks.Smooth)
        pairs = posterior.pairwise_marginals(job, _per_step(data, job, tasks.LogFilter)[0], probs)
        return Posterior(self._chain.fold(probs), log_likelihood, self, data, pairs)

    def viterbi(self, y: Any, inputs: Any = None, *, labels: Any = None) -> Path:
        """The most probable path."""
        data, job = self._prepare(y, inputs, labels)
        stages = np.empty(data.n_steps, np.int64)
        log_prob = _run_or_raise(data, job, tasks.Decode(stages)).log_likelihood
        return Path(self._chain.states_of(stages), log_prob, self, data)

    def best_paths(self, y: Any, n: int, inputs: Any = None) -> list[Path]:
        """The `n` most probable paths, best first; fewer if there are no more. O(n T K)."""
        n = checks.whole_number("n", n, 1)
        data, job = self._prepare(y, inputs)
        check_size("these paths", min(n, self.n_states ** min(data.n_steps, 64)) * data.n_steps)
        scores, best = _per_step(data, job, tasks.BestScores)
        found = posterior.best_paths(job, scores, n)
        return [Path(states, best - loss, self, data) for states, loss in found]

    def forecast(
        self, y: Any, steps: int = 1, inputs: Any = None, *, future_inputs: Any = None
    ) -> Forecast:
        """The states and observations of the `steps` steps after `y`.

        A model that reads inputs needs those of the coming steps: as `future_inputs`, or as
        `steps` more rows of `inputs`.
        """
        steps = checks.whole_number("steps", steps, 1)
        data = as_sequences(y, None, self.columns)
        check_size("this forecast", len(data) * steps * self.n_states)
        if self.reads_inputs and future_inputs is None:
            inputs, future_inputs = split_off_future(data, inputs, steps)
        data, job = self._prepare(y, inputs)
        latest = np.tile(self._chain.initial, (len(data), 1))
        for outcome in _run_or_raise(data, job, tasks.LastFiltered()).outcomes:
            # A sequence's last window comes last, and so is the one that stays.
            for sequence, probs in zip(_sequences_of(data, outcome), outcome.value, strict=True):
                latest[sequence] = probs
        return project(self, data, latest, *self._unobserved(steps, future_inputs, False))

    def residuals(self, y: Any, inputs: Any = None, rng: Seed = 0) -> Floats:
        """Where each value fell in its forecast from the steps before, as a normal score, (T, D).

        If the model is right, each column is independent standard normal noise. `rng` spreads
        discrete values over their share of the scale.
        """
        data, job = self._prepare(y, inputs)
        predicted, _ = _per_step(data, job, tasks.Predict, self.n_states)
        return posterior.residuals(self.emission, data, predicted, checks.generator(rng))

    def sample(self, n: int, rng: Seed = None, inputs: Any = None) -> Sample:
        """Simulate `n` steps."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        check_size("this sample", n * (2 + self.emission.n_dims))
        steps, chain, actions = self._unobserved(n, inputs, skip_first=True)
        states = chain.sample(n, actions, random)
        return Sample(states, self.emission.sample_given(states, random, steps), self)

    def sample_posterior(self, y: Any, n: int = 1, rng: Seed = None, inputs: Any = None) -> Ints:
        """`n` paths drawn from P(states | y), (n, T)."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        data, job = self._prepare(y, inputs)
        check_size("these paths", n * data.n_steps)
        stages = np.empty((n, data.n_steps), np.int64)
        task = tasks.Draw(stages, random.integers(1 << 63, size=n)) if n else _SCORE
        _run_or_raise(data, job, task)
        return self._chain.states_of(stages)

    def fit(
        self,
        y: Any,
        inputs: Any = None,
        *,
        max_iter: int = em.MAX_ITERATIONS,
        tol: float = em.TOLERANCE,
        prior: float = em.PRIOR,
        labels: Any = None,
        frozen: Any = (),
        priors: Any = None,
    ) -> Fit:
        """Run EM from this model, keeping its zeros and its kind of covariance.

        It stops once less than `tol` of log-likelihood is left to gain; `tol=0` runs every
        iteration. `prior` weighs as that many observations; 0 gives maximum likelihood.

        `frozen` lists names from `learnable()`, or maps them to the states for which they keep
        their values. `priors` maps such names to `(values, weight in observations)`.
        """
        max_iter = checks.whole_number("max_iter", max_iter, 0)
        tol, prior = checks.non_negative("tol", tol), checks.non_negative("prior", prior)
        known = NOTHING
        if priors is not None or not isinstance(frozen, tuple) or frozen:
            groups = {"emission": self.emission.learnable()}
            known = read_known(self.learnable(), groups, self.states, frozen, priors)
        data, job = self._prepare(y, inputs, labels)
        if data.n_steps == 0:
            raise DataError("y has no steps to learn from")
        climb = em.Climb(job, prior, self.emission.prior(job.rows, prior), known)
        if climb.log_likelihood == -np.inf:
            raise_impossible(data, job)
        with Progress() as progress:
            converged = climb.finish(max_iter, tol, progress)
        # A new chain lets go of the covariates that this one was attuned to.
        chain = climb.job.chain if self._chain.is_plain else climb.job.chain.replace({})
        learned = {"_chain": chain, "emission": climb.job.emission}
        model = self._trusted(**{**vars(self), "columns": self.columns or data.columns, **learned})
        history = np.array(climb.history)
        return Fit(model, climb.log_likelihood, converged, history, climb.job, known)

    def online(self, lag: int) -> OnlineHMM:
        """The filter that a `Tracker` drives."""
        return OnlineHMM(self, lag)

    def learnable(self) -> dict[str, Parameter]:
        """The parameters that learning changes, by the names that `fit` and `intervals` use."""
        return self._chain.learnable() | self.emission.learnable()

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        parts = {"transition": self._chain.transition, "emission": self.emission}
        names = {"states": self.states, "columns": self.columns, "action": self.action}
        return {"initial": self.initial, **parts, **names}

    def __repr__(self) -> str:
        transition = "" if self._chain.is_plain else f", {self.transition!r}"
        return f"HMM({self.emission!r}{transition})"

    def _prepare(self, y: Any, inputs: Any, labels: Any = None) -> tuple[Sequences, Job]:
        data = as_sequences(y, inputs, self.columns, lambda: self._named_inputs(labels))
        if data.inputs:
            check_readers(data, self.actions is not None, self._covariates)
        try:
            rows, drivers = self.emission.read(data), self._chain.read(data, self.action)
            known = read_labels(data, labels, self.states)
        except RowError as error:
            raise data.restate(error) from None
        return data, Job(self._chain, self.emission, rows, drivers, data.filled_offsets, known)

    def _named_inputs(self, labels: Any) -> list[str]:
        names = [name for own in self._covariates for name in own.names or ()]
        names += [labels] if isinstance(labels, str) else []
        return list(dict.fromkeys(names + [self.action] * (self.actions is not None)))

    def _unobserved(self, n: int, inputs: Any, skip_first: bool) -> tuple[Sequences, Chain, Ints]:
        """`n` steps that have only inputs, and the chain over them."""
        steps = as_sequences(np.empty((n, 0)), inputs)
        check_readers(steps, self.actions is not None, self._covariates)
        try:
            for covariates in self.emission.covariates:
                covariates.read(steps)
            return steps, *self._chain.over(self._chain.read(steps, self.action, skip_first))
        except RowError as error:
            raise DataError(f"inputs, {error}") from None


def _sequences_of(data: Sequences, outcome: Outcome) -> Ints:
    """The sequence that each of an outcome's windows lies in."""
    return data.offsets.searchsorted(outcome.batch.wanted_starts(), "right") - 1


def _step_scores(job: Job) -> Floats:
    scores = np.empty(len(job.rows))
    run(job, tasks.StepScores(scores))
    return scores


def raise_impossible(data: Sequences, job: Job) -> NoReturn:
    row = int(np.argmax(_step_scores(job) == -np.inf))
    sequence, step, place = data.locate(row)
    place += ", given the labels" if len(job.labels) else ""
    raise ImpossibleEvidenceError.at(place, row, sequence, step)


def _run_or_raise(data: Sequences, job: Job, task: tasks.Task) -> Totals:
    totals = run(job, task)
    if totals.log_likelihood == -np.inf:
        raise_impossible(data, job)
    return totals


def _per_step(
    data: Sequences, job: Job, task: type[tasks.PerStep], n_columns: int | None = None
) -> tuple[Floats, float]:
    """A task's result, by default with a column for each stage, and the data's score."""
    if n_columns is None:
        check_size("the messages of all steps", data.n_steps * job.chain.n_states)
    out = np.empty((data.n_steps, n_columns or job.chain.n_states))
    return out, _run_or_raise(data, job, task(out)).log_likelihood
