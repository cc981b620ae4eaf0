"""What the estimators share: attributes that stand for an `HMM`, and hmmlearn's methods on it."""

import itertools
import logging
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from latens import checks
from latens.arrays import Array, Floats, Ints
from latens.emissions import Emission
from latens.errors import DataError, ModelError
from latens.hmm import em
from latens.hmm.model import HMM, raise_impossible
from latens.learn import fit_hmm
from latens.parameters import Belief
from latens.sequences import Sequences
from latens.sklearn import arguments
from latens.sklearn.arguments import is_passed, spread_over
from latens.sklearn.monitor import ConvergenceMonitor, follow
from latens.sklearn.priors import Pseudocounts, Sums

Values = dict[str, Any]
"""Parameters by their letters in `params`."""

_ALGORITHMS = ("viterbi", "map")
# The search only has to come near an optimum; `n_iter` and `tol` govern the rest of the way.
_SEARCH_ITERATIONS, _SEARCH_TOLERANCE_PER_STEP = 200, 2e-5
_MATCHING_STEPS = 2000
_HMMLEARN_HOOKS = re.compile(
    r"_(init|check|do_[em]step|compute_(log_)?likelihood|generate_sample_from_state"
    r"|(initialize|accumulate)_sufficient_statistics)"
)
_ATTRIBUTES = {
    "initial": "startprob_",
    "transition": "transmat_",
    "means": "means_",
    "variances": "covars_",
    "covariances": "covars_",
    "weights": "weights_",
    "probs": "emissionprob_",
    "rates": "lambdas_",
}


class BaseHMM(BaseEstimator, ABC):  # type: ignore[misc]
    """`X` is (T, D) with NaN for gaps, cut into sequences by `lengths`; or a list of (T, D)."""

    _names: ClassVar[dict[str, str]]
    """The attribute of each letter."""
    _centre: ClassVar[str]
    """The letter of the parameter that says which state is which; its last axis is the features."""
    _is_one_column: ClassVar[bool] = False
    _n_features: int | None = None
    _built: tuple[Any, HMM] | None = None
    _learned: Mapping[str, Any] = {}
    _columns: tuple[str, ...] | None = None
    # A pipeline that routes metadata hands `score` a `sample_weight` even when it has none.
    __metadata_request__score: ClassVar = {"sample_weight": None}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in filter(_HMMLEARN_HOOKS.fullmatch, vars(cls)):
            raise TypeError(f"latens would never call {name}; subclass latens.Family instead")

    def _store(self, given: dict[str, Any]) -> None:
        self.monitor_ = ConvergenceMonitor(given["tol"], given["n_iter"], given["verbose"])
        for name in given.keys() - {"self"}:
            setattr(self, name, given[name])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and "monitor_" in vars(self):
            setattr(self.monitor_, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_built": None}

    def __sklearn_is_fitted__(self) -> bool:
        return len(self._values()) == len(self._names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    @abstractmethod
    def _shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        """Those of the emission's parameters."""

    @abstractmethod
    def _emission(self, values: Values) -> Emission: ...

    @abstractmethod
    def _values_of(self, emission: Any) -> Values: ...

    @abstractmethod
    def _family(self, n_features: int) -> dict[str, Any]:
        """The options of `fit_hmm` that choose the emission."""

    def _beliefs(self, n_features: int) -> dict[str, Belief]:
        """The priors on anything but probabilities."""
        return {}

    def _emission_counts(self, n_features: int) -> Floats | None:
        return None

    def _vague_values(self, data: Sequences) -> Values:
        """The rest of the emission, to go with centres that were set by hand."""
        return {}

    def _emission_prior(self, emission: Emission, rows: Any, strength: float, known: Sums) -> Any:
        return strength

    def _count_features(self, data: Sequences, kept: Values) -> int:
        return int(data.values.shape[1])

    @property
    def n_features(self) -> Any:
        centres: Any = getattr(self, self._names[self._centre], None)
        if self._n_features is not None or np.ndim(centres) == 0:
            return self._n_features
        return np.shape(centres)[-1]

    @n_features.setter
    def n_features(self, count: int | None) -> None:
        self._n_features = count

    @property
    def n_features_in_(self) -> int:
        if self.n_features is None:
            raise AttributeError("there is no n_features_in_ yet; call fit")
        return 1 if self._is_one_column else int(self.n_features)

    @property
    def model_(self) -> HMM:
        """The `latens.HMM` that the attributes describe at present."""
        values = self._values()
        if len(values) < len(self._names):
            absent = [name.lstrip("_") for code, name in self._names.items() if code not in values]
            raise NotFittedError(f"this {type(self).__name__} lacks {absent}; call fit or set them")
        # Scripts change attributes in place, so only their contents show that a model is current.
        key = [(array.shape, array.tobytes()) for array in map(np.asarray, values.values())]
        options = ("n_components", "n_mix", "covariance_type", "_n_features", "_columns")
        state = key, [vars(self).get(name) for name in options]
        if self._built is None or self._built[0] != state:
            self._check_options()
            self._built = state, self._build(values, self.n_features or 1)
        return self._built[1]

    @property
    def feature_names_in_(self) -> Array:
        if not self._columns:
            raise AttributeError("feature_names_in_ needs a fit to a frame with named columns")
        return np.array(self._columns, object)

    def _values(self) -> Values:
        own = vars(self)
        return {code: own[name] for code, name in self._names.items() if own.get(name) is not None}

    def _check_shapes(self, values: Values, n_features: int) -> None:
        k = self.n_components
        for code, shape in {"s": (k,), "t": (k, k), **self._shapes(n_features)}.items():
            name = self._names[code].lstrip("_")
            if code in values:
                given = checks.numbers_of(name, values[code], *range(6)).shape
                if given != shape:
                    raise ModelError(f"{name} has shape {given}, but must have {shape}")

    def _build(self, values: Values, n_features: int) -> HMM:
        self._check_shapes(values, n_features)
        try:
            emission, names = self._emission(values), self._columns or ()
            columns = names if len(names) == emission.n_dims else None
            return HMM(values["s"], values["t"], emission, columns=columns)
        except ModelError as error:
            message = re.sub(r"\w+", lambda word: _ATTRIBUTES.get(word[0], word[0]), str(error))
            raise ModelError(message) from None

    def _check_options(self) -> None:
        checks.whole_number("n_components", self.n_components, 1)
        checks.whole_number("n_iter", self.n_iter, 0)
        checks.one_of("algorithm", self.algorithm, _ALGORITHMS)
        checks.one_of("implementation", self.implementation, ("log", "scaling"))
        if not isinstance(self.tol, Real) or math.isnan(self.tol):
            raise ModelError(f"tol must be a number, not {self.tol!r}")
        if not isinstance(self.verbose, int | np.integer | np.bool_):
            raise ModelError(f"verbose must be True or False, not {self.verbose!r}")
        for option in ("params", "init_params"):
            codes = getattr(self, option)
            if not np.iterable(codes) or not set(codes) <= self._names.keys():
                letters = "".join(self._names)
                raise ModelError(f"{option} must be some of the letters {letters!r}, not {codes!r}")

    def _read(self, X: Any, lengths: Any, y: Any = None) -> tuple[HMM, Sequences]:
        model, data = self.model_, arguments.read_data(X, lengths, y, self._is_one_column)
        if data.values.shape[1] != model.emission.n_dims:
            raise DataError(
                f"X has {data.values.shape[1]} columns, but the model has {model.emission.n_dims}"
            )
        if data.columns and set(data.columns) != set(model.columns or data.columns):
            data = data.replace(columns=None)
        return model, data

    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Set what `init_params` names or is unset, then run EM on what `params` names.

        The second argument is `lengths`, as in hmmlearn, unless it has an entry for each sample:
        it is then scikit-learn's target, which an unsupervised model has no use for.
        """
        self._check_options()
        data = arguments.read_data(X, lengths, y, self._is_one_column)
        kept = {code: own for code, own in self._values().items() if code not in self.init_params}
        if self._centre in kept and set(data.columns or ()) == set(self._columns or ()):
            data = data.select(self._columns)
        columns, data = data.columns, data.replace(columns=None)
        n_features = self._count_features(data, kept)
        if self._n_features not in (None, n_features):
            raise DataError(f"X has {n_features} features, but n_features is {self._n_features}")
        self._check_shapes(kept, n_features)
        known = Sums(self._beliefs(n_features))
        added = Pseudocounts(
            self._pseudocounts("startprob_prior", (self.n_components,)),
            self._pseudocounts("transmat_prior", (self.n_components,) * 2),
            self._emission_counts(n_features),
        )
        # latens' own weak prior is for users who have chosen neither a start nor a prior.
        passed = (is_passed(v) for n, v in vars(self).items() if n.endswith(("_prior", "_weight")))
        strength = 0.0 if self._centre in kept or any(passed) else em.PRIOR
        start = self._start(data, kept, n_features)
        values = self._climb(self._build(start, n_features), data, strength, known, added)
        for code, name in self._names.items():
            held, learned = vars(self).get(name), self._learned.get(code, ())
            if code not in kept and held is not None and not np.array_equal(held, learned):
                message = "%s was set, but is replaced because init_params holds %r"
                logging.getLogger(__name__).warning(message, name.lstrip("_"), code)
            setattr(self, name, np.array((values if code in self.params else start)[code], float))
        self._learned, self._columns = self._values(), columns
        return self

    def _pseudocounts(self, name: str, shape: tuple[int, ...]) -> Floats | None:
        prior = getattr(self, name)
        return spread_over(name, prior, shape, 0) - 1 if is_passed(prior) else None

    def _start(self, data: Sequences, kept: Values, n_features: int) -> Values:
        k, rng = self.n_components, arguments.fitting_generator(self.random_state)
        if self._centre in kept:
            is_whole = kept.keys() >= self._names.keys() - {"s", "t"}
            centres = np.reshape(kept[self._centre], (-1, n_features)).tolist()
            # From equal centres and a vague rest, EM could never tell the states apart.
            if (is_whole and "t" in kept) or len(set(map(tuple, centres))) == len(centres):
                chain = {"s": np.full(k, 1 / k), "t": np.full((k, k), 1 / k)}
                return chain | ({} if is_whole else self._vague_values(data)) | kept
        moves: Any = "full"
        if (
            "t" in kept
            and not (allowed := checks.distributions("transmat_", kept["t"], 2) > 0).all()
        ):
            is_one_way = allowed.diagonal(1).all() and not np.tril(allowed, -1).any()
            moves = "left-to-right" if is_one_way else allowed
        limits = {"max_iter": _SEARCH_ITERATIONS, "tol": _SEARCH_TOLERANCE_PER_STEP * data.n_steps}
        options: dict[str, Any] = self._family(n_features) | limits
        found = fit_hmm(data, k, rng=rng, transitions=moves, **options).model

        def in_order(order: Ints) -> Values:
            chain = {"s": found.initial[order], "t": found.transition[order][:, order]}
            return chain | self._starting_values(found.emission.take(order)) | kept

        order = np.arange(k)
        if not kept or (isinstance(moves, str) and moves != "full"):
            return in_order(order)
        # The search numbers the states its own way, and what was set by hand may say otherwise.
        sample = data.take(np.arange(min(data.n_steps, _MATCHING_STEPS)))
        best, before = self._build(in_order(order), n_features).log_likelihood(sample), None
        while best != before:
            before = best
            for i, j in itertools.combinations(range(k), 2):
                swapped = order.copy()
                swapped[[i, j]] = order[[j, i]]
                score = self._build(in_order(swapped), n_features).log_likelihood(sample)
                best, order = (score, swapped) if score > best + 1e-6 else (best, order)
        return in_order(order)

    def _starting_values(self, emission: Emission) -> Values:
        return self._values_of(emission)

    def _climb(
        self, start: HMM, data: Sequences, strength: float, known: Sums, added: Pseudocounts
    ) -> Values:
        frozen = {name.lstrip("_") for code, name in self._names.items() if code not in self.params}
        for name in (name for name, attribute in _ATTRIBUTES.items() if attribute in frozen):
            known.freeze(name, 1 if name == "initial" else start.n_states)
        job = start._prepare(data, None)[1]
        prior = self._emission_prior(start.emission, job.rows, strength, known)
        climb = em.Climb(job, strength, prior, known)
        follow(climb, added, self.monitor_, self.n_iter)
        if climb.log_likelihood == -np.inf:
            raise_impossible(data, climb.job)
        chain = climb.job.chain
        return {"s": chain.initial, "t": chain.transition, **self._values_of(climb.job.emission)}

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """The log-likelihood. The second argument is read as in `fit`."""
        model, data = self._read(X, lengths, y)
        return model.log_likelihood(data)

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Floats]:
        """The log-likelihood, and P(state at t | its whole sequence), (T, K)."""
        model, data = self._read(X, lengths)
        posterior = model.smooth(data)
        return posterior.log_likelihood, posterior.probs

    def predict_proba(self, X: Any, lengths: Any = None) -> Floats:
        """P(state at t | its whole sequence), (T, K)."""
        return self.score_samples(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: Any = None) -> tuple[float, Ints]:
        """log p(X, states), and the states: the best path, or for "map" the best at each step."""
        algorithm = self.algorithm if algorithm is None else algorithm
        checks.one_of("algorithm", algorithm, _ALGORITHMS)
        model, data = self._read(X, lengths)
        if algorithm == "map":
            states = model.smooth(data).states
            return model.log_joint(data, states), states
        path = model.viterbi(data)
        return path.log_prob, path.states

    def predict(self, X: Any, lengths: Any = None) -> Ints:
        """The states that `decode` gives, (T,)."""
        if self.algorithm == "map":
            return np.asarray(self.predict_proba(X, lengths).argmax(1))
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Array, Ints]:
        """Simulated observations (n, D) and states (n,), the first of which is `currstate`."""
        model, n = self.model_, checks.whole_number("n_samples", n_samples, 1)
        if currstate is not None:
            if checks.whole_number("currstate", currstate, 0) >= model.n_states:
                raise ModelError(f"currstate is {currstate}, but there are {model.n_states} states")
            model = HMM(np.arange(model.n_states) == currstate, model.transition, model.emission)
        rng = arguments.generator(self.random_state if random_state is None else random_state)
        drawn = model.sample(n, rng)
        return drawn.observations.reshape(n, -1), drawn.states

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Akaike's criterion; lower is better. Frozen parameters and zeros count too."""
        return 2 * self._n_parameters() - 2 * self.score(X, lengths=lengths)

    def bic(self, X: Any, lengths: Any = None) -> float:
        """The Bayesian criterion; lower is better. Frozen parameters and zeros count too."""
        model, data = self._read(X, lengths)
        return self._n_parameters() * math.log(data.n_steps) - 2 * model.log_likelihood(data)

    def _n_parameters(self) -> int:
        model = self.model_
        return model.n_states**2 - 1 + model.emission.n_parameters

    def get_stationary_distribution(self) -> Floats:
        """A distribution that `transmat_` leaves as it is; a blend, if there are several."""
        if "t" not in self._values():
            raise NotFittedError(f"this {type(self).__name__} lacks transmat_; call fit or set it")
        self._check_shapes({"t": self.transmat_}, 1)
        moves = checks.distributions("transmat_", self.transmat_, 2)
        identity = np.eye(len(moves) + 1)
        balance = np.vstack([moves.T - identity[1:, 1:], np.ones(len(moves))])
        probs = np.linalg.lstsq(balance, identity[-1])[0].clip(0)
        return np.asarray(probs / probs.sum())
