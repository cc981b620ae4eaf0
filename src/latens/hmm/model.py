"""The hidden Markov model and its verbs."""

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, Seed, log, read_only
from latens.emissions import Emission
from latens.errors import DataError, ImpossibleEvidenceError, ModelError, RowError
from latens.frames import is_frame
from latens.hmm import em, posterior, tasks
from latens.hmm.chain import Chain, read_actions
from latens.hmm.passes import Outcome, Totals, run
from latens.hmm.results import Fit, Forecast, Path, Posterior, Sample
from latens.hmm.trellis import Job
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences, named_columns

MOST_RESULT_NUMBERS = 1 << 31
"""The most numbers (16 GB) in a result whose size an argument sets."""

_SCORE = tasks.Score()
_JOINT_BLOCK = 1 << 18


class HMM(checks.Frozen):
    """A hidden Markov model with K states.

    `initial` (K,) is the distribution at the first observation, and `transition[i, j]` the
    probability of moving from i to j. `transition` is a dense or SciPy sparse (K, K) matrix, or
    a list or dict of them, one for each action; `inputs[t]` then picks the move into step t.

    `states` names the states. `columns` names the observed columns, so that those of a data
    frame are matched by name. `action` names the column of `inputs` that holds the actions.

    Every verb takes `y` as (T,) or (T, D), a frame, or `Sequences`; NaN and None are gaps.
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
        n_states = chain.n_states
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
        return self._chain.n_states

    @property
    def initial(self) -> Floats:
        return read_only(self._chain.initial)

    @property
    def transition(self) -> Any:
        """(K, K), or one for each of `actions`; sparse if it was given so."""
        matrices = self._chain.matrices
        return matrices[0] if self.actions is None else matrices

    @property
    def actions(self) -> tuple[Any, ...] | None:
        return self._chain.form.actions

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or else names made up for tables and plots."""
        n_dims = self.emission.n_dims
        return self.columns or (("y",) if n_dims == 1 else tuple(f"y{d}" for d in range(n_dims)))

    def name_states(self, states: Ints) -> Array:
        """The names of states given by index."""
        if self.states == tuple(range(self.n_states)):
            return states
        return np.fromiter(self.states, object)[states]

    def log_likelihood(self, y: Any, inputs: Any = None) -> float:
        """log p(y), or -inf if `y` is impossible. Memory does not grow with T K."""
        return run(self._prepare(y, inputs)[1], _SCORE).log_likelihood

    def sequence_log_likelihoods(self, y: Any, inputs: Any = None) -> Floats:
        """log p(y) of each sequence; 0 for an empty one."""
        data, job = self._prepare(y, inputs)
        scores = np.zeros(len(data))
        for outcome in run(job, _SCORE).outcomes:
            np.add.at(scores, _sequences_of(data, outcome), outcome.scores)
        return scores

    def step_log_likelihoods(self, y: Any, inputs: Any = None) -> Floats:
        """log p(y[t] | earlier steps), (T,); -inf from an impossible step to its sequence's end."""
        return _step_scores(self._prepare(y, inputs)[1])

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
        actions = job.actions[later] if len(job.actions) else 0
        moves = self._chain.probability_of(actions, path[later - 1], path[later])
        total = log(self.initial[path[firsts]]).sum() + log(moves).sum()
        block = max(1, _JOINT_BLOCK // self._chain.pattern.width)
        for first in range(0, len(path), block):
            visited = path[first : first + block]
            densities = self.emission.log_density_of_rows(job.rows[first : first + block])
            total += densities[np.arange(len(visited)), visited].sum()
        return float(total)

    def filter(self, y: Any, inputs: Any = None) -> Posterior:
        """P(state at t | y up to t), (T, K)."""
        data, job = self._prepare(y, inputs)
        return Posterior(*_probabilities(data, job, tasks.Filter), self, data)

    def smooth(self, y: Any, inputs: Any = None, *, pairwise: bool = False) -> Posterior:
        """P(state at t | all of y), (T, K); with `pairwise`, also that of each move."""
        data, job = self._prepare(y, inputs)
        if pairwise:
            check_size("pairwise marginals", data.n_steps * self.n_states**2)
        result = Posterior(*_probabilities(data, job, tasks.Smooth), self, data)
        if pairwise:
            log_filtered, _ = _probabilities(data, job, tasks.LogFilter)
            result.pairwise = posterior.pairwise_marginals(job, log_filtered, result.probs)
        return result

    def viterbi(self, y: Any, inputs: Any = None) -> Path:
        """The most probable path."""
        data, job = self._prepare(y, inputs)
        states = np.empty(data.n_steps, np.int64)
        return Path(
            states, _run_or_raise(data, job, tasks.Decode(states)).log_likelihood, self, data
        )

    def forecast(
        self, y: Any, steps: int = 1, inputs: Any = None, *, future_inputs: Any = None
    ) -> Forecast:
        """The states and observations of the `steps` steps after `y`.

        A model with actions needs those of the coming steps: as `future_inputs`, or as `steps`
        more rows of `inputs`.
        """
        steps = checks.whole_number("steps", steps, 1)
        data = as_sequences(y, None, self.columns)
        check_size("this forecast", len(data) * steps * self.n_states)
        if self.actions is not None and future_inputs is None:
            inputs, future_inputs = _split_off_future(data, inputs, steps)
        data, job = self._prepare(y, inputs)
        ahead = self._read_actions(steps, future_inputs, skip_first=False)
        latest = np.tile(self.initial, (len(data), 1))
        filled = data.lengths > 0
        for outcome in _run_or_raise(data, job, tasks.LastFiltered()).outcomes:
            # A sequence's last window comes last, and so is the one that stays.
            for sequence, probs in zip(_sequences_of(data, outcome), outcome.value, strict=True):
                latest[sequence] = probs
        probs = np.empty((len(data), steps, self.n_states))
        for step in range(steps):
            moved = self._chain.step(latest, ahead[step] if len(ahead) else 0)
            # With no data, the first step ahead is the one that `initial` describes.
            latest = probs[:, step] = moved if step else np.where(filled[:, None], moved, latest)
        return Forecast(probs.reshape(-1, self.n_states), self, data)

    def residuals(self, y: Any, inputs: Any = None, rng: Seed = 0) -> Floats:
        """Where each value fell in its forecast from the steps before, as a normal score, (T, D).

        If the model is right, each column is independent standard normal noise. `rng` spreads
        discrete values over their share of the scale.
        """
        data, job = self._prepare(y, inputs)
        filtered, _ = _probabilities(data, job, tasks.Filter)
        return posterior.residuals(job, filtered, data.values, checks.generator(rng))

    def sample(self, n: int, rng: Seed = None, inputs: Any = None) -> Sample:
        """Simulate `n` steps."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        check_size("this sample", n * (2 + self.emission.n_dims))
        states = self._chain.sample(n, self._read_actions(n, inputs, skip_first=True), random)
        return Sample(states, self.emission.sample(states, random), self)

    def sample_posterior(self, y: Any, n: int = 1, rng: Seed = None, inputs: Any = None) -> Ints:
        """`n` paths drawn from P(states | y), (n, T)."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        data, job = self._prepare(y, inputs)
        check_size("these paths", n * data.n_steps)
        return posterior.sample_paths(job, _probabilities(data, job, tasks.LogFilter)[0], n, random)

    def fit(
        self,
        y: Any,
        inputs: Any = None,
        *,
        max_iter: int = em.MAX_ITERATIONS,
        tol: float = em.TOLERANCE,
        prior: float = em.PRIOR,
    ) -> Fit:
        """Run EM from this model, keeping its zeros and its kind of covariance.

        It stops once less than `tol` of log-likelihood is left to gain; `tol=0` runs every
        iteration. `prior` weighs as that many observations; 0 gives maximum likelihood.
        """
        max_iter = checks.whole_number("max_iter", max_iter, 0)
        tol, prior = checks.non_negative("tol", tol), checks.non_negative("prior", prior)
        data, job = self._prepare(y, inputs)
        if data.n_steps == 0:
            raise DataError("y has no steps to learn from")
        climb = em.Climb(job, prior, self.emission.prior(job.rows, prior))
        if climb.log_likelihood == -np.inf:
            _raise_impossible(data, job)
        with Progress() as progress:
            converged = climb.finish(max_iter, tol, progress)
        learned = {"_chain": climb.job.chain, "emission": climb.job.emission}
        model = self._trusted(**{**vars(self), "columns": self.columns or data.columns, **learned})
        return Fit(model, climb.log_likelihood, converged, np.array(climb.history))

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        transition = self.transition
        if self.actions is not None:
            transition = dict(zip(self.actions, transition, strict=True))
        names = {"states": self.states, "columns": self.columns, "action": self.action}
        return {
            "initial": self.initial,
            "transition": transition,
            "emission": self.emission,
            **names,
        }

    def __repr__(self) -> str:
        return f"HMM({self.emission!r})"

    def _prepare(self, y: Any, inputs: Any) -> tuple[Sequences, Job]:
        data = as_sequences(y, inputs, self.columns)
        try:
            rows = self.emission.encode(data.values)
            actions = read_actions(data, self.actions, self.action)
        except RowError as error:
            raise data.restate(error) from None
        return data, Job(self._chain, self.emission, rows, actions, data.filled_offsets)

    def _read_actions(self, n_steps: int, inputs: Any, skip_first: bool) -> Ints:
        steps = as_sequences(np.empty((n_steps, 0)), inputs)
        try:
            return read_actions(steps, self.actions, self.action, skip_first)
        except RowError as error:
            raise DataError(f"inputs, {error}") from None


def check_size(what: str, n_numbers: int) -> None:
    if n_numbers > MOST_RESULT_NUMBERS:
        raise ModelError(
            f"{what} would take {n_numbers:,} numbers; the limit is {MOST_RESULT_NUMBERS:,}"
        )


def _split_off_future(data: Sequences, inputs: Any, steps: int) -> tuple[Any, Any]:
    columns = named_columns(inputs) if inputs is not None and len(data) == 1 else {}
    if {len(values) for values in columns.values()} != {data.n_steps + steps}:
        raise DataError(
            f"a forecast needs the {steps} coming actions: pass future_inputs, or "
            f"{data.n_steps + steps} rows of inputs"
        )
    past = {name: values[: data.n_steps] for name, values in columns.items()}
    return past, {name: values[data.n_steps :] for name, values in columns.items()}


def _sequences_of(data: Sequences, outcome: Outcome) -> Ints:
    """The sequence that each of an outcome's windows lies in."""
    return data.offsets.searchsorted(outcome.batch.wanted_starts(), "right") - 1


def _step_scores(job: Job) -> Floats:
    scores = np.empty(len(job.rows))
    run(job, tasks.StepScores(scores))
    return scores


def _raise_impossible(data: Sequences, job: Job) -> NoReturn:
    row = int(np.argmax(_step_scores(job) == -np.inf))
    sequence, step, place = data.locate(row)
    error = ImpossibleEvidenceError(
        f"{place}: no state that the model can be in there can emit this observation"
    )
    error.row, error.sequence, error.step = row, sequence, step
    raise error


def _run_or_raise(data: Sequences, job: Job, task: tasks.Task) -> Totals:
    totals = run(job, task)
    if totals.log_likelihood == -np.inf:
        _raise_impossible(data, job)
    return totals


def _probabilities(
    data: Sequences, job: Job, task: type[tasks.Filter | tasks.LogFilter | tasks.Smooth]
) -> tuple[Floats, float]:
    probs = np.empty((data.n_steps, job.chain.n_states))
    return probs, _run_or_raise(data, job, task(probs)).log_likelihood
