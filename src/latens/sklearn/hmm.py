"""hmmlearn's four estimators, with its arguments in its order."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats
from latens.emissions import Categorical, Emission, Gaussian, GaussianMixture, Poisson
from latens.emissions.base import as_counts
from latens.errors import DataError, ModelError
from latens.learn.families import MOST_SYMBOLS
from latens.parameters import Belief, checked
from latens.sequences import Sequences
from latens.sklearn.arguments import Default, is_passed, spread_over
from latens.sklearn.base import BaseHMM, Values
from latens.sklearn.normal import NormalHMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"]

_ZERO, _ONE, _MIN_COVAR, _COVARS_PRIOR = map(Default, (0, 1, 1e-3, 1e-2))
_CHAIN = {"s": "startprob_", "t": "transmat_"}


class GaussianHMM(NormalHMM):
    """A Gaussian in each state: `means_` (K, D) and `covars_` (K, D, D).

    `covars_` can also be set as (K,) if "spherical", (K, D) if "diag" and (D, D) if "tied".

    >>> X = np.repeat([0, 5, 0, 5], 50)[:, None] + np.random.default_rng(0).normal(size=(200, 1))
    >>> GaussianHMM(n_components=2).fit(X).means_.round().tolist()
    [[0.0], [5.0]]
    """

    _names: ClassVar = {**_CHAIN, "m": "means_", "c": "_covars_"}

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = _MIN_COVAR,
        startprob_prior: ArrayLike = _ONE,
        transmat_prior: ArrayLike = _ONE,
        means_prior: ArrayLike = _ZERO,
        means_weight: ArrayLike = _ZERO,
        covars_prior: ArrayLike = _COVARS_PRIOR,
        covars_weight: ArrayLike = _ONE,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    @property
    def covars_(self) -> Floats:
        if "c" not in self._values():
            raise AttributeError("there is no covars_ yet; call fit or set it")
        return self._covars_ if self.covariance_type == "full" else self._matrices(self._covars_)

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        self._check_options()
        kind, given = self.covariance_type, checks.numbers_of("covars_", covars, 1, 2, 3)
        compact = self._compact(given) if given.ndim == 3 else given
        if given.ndim == 3 and not np.array_equal(self._matrices(compact, given.shape[-1]), given):
            raise ModelError(f"covars_ holds matrices that are not {kind!r}")
        if kind == "spherical" and compact.ndim == 2:
            if (compact != compact[:, :1]).any():
                raise ModelError("covars_ must hold one variance for each 'spherical' state")
            compact = compact[:, 0]
        self._check_shapes({"c": compact}, compact.shape[-1])
        checked("covars_", compact, "covariance" if self._is_correlated else "positive", 1, 2, 3)
        self._covars_ = compact.copy()

    def _matrices(self, compact: Floats, n_features: int | None = None) -> Floats:
        if self._is_correlated:
            return np.broadcast_to(compact, (self.n_components, *compact.shape[-2:])).copy()
        identity = np.eye(n_features or self.n_features or compact[0].size)
        return np.asarray(compact.reshape(len(compact), -1, 1) * identity)

    def _emission(self, values: Values) -> Emission:
        return Gaussian(values["m"], **{self._spread_name: values["c"]})

    def _beliefs(self, n_features: int) -> dict[str, Belief]:
        k, kind = self.n_components, self.covariance_type
        weights = spread_over("means_weight", self.means_weight, (k, n_features), 0)
        if self._is_correlated:
            if (weights != weights[:, :1]).any():
                raise ModelError(f"with {kind!r} covariances, means_weight has one value a state")
            weights = weights[:, 0]
        size = 1 if kind == "tied" else k
        prior = self.covars_prior if is_passed(self.covars_prior) else 0
        counts = spread_over("covars_weight", self.covars_weight, (size,))
        counts = (counts - (n_features if self._is_correlated else 1)).clip(0)
        if self._is_correlated:
            sums = spread_over("covars_prior", prior, (size, n_features, n_features))
        else:
            sums = spread_over("covars_prior", prior, (k, n_features), 0)
            sums = sums.mean(1) if kind == "spherical" else sums
        return self._means_belief(n_features, weights) | self._spread_belief(sums, counts)


class GMMHMM(NormalHMM):
    """`n_mix` Gaussians in each state: `weights_` (K, M) and `means_` (K, M, D).

    `covars_` is (K, M) if "spherical", (K, M, D) if "diag", (K, M, D, D) if "full", and
    (K, D, D) if "tied", which shares a matrix among the components of a state.
    """

    _names: ClassVar = {**_CHAIN, "m": "means_", "c": "covars_", "w": "weights_"}

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = _MIN_COVAR,
        startprob_prior: ArrayLike = _ONE,
        transmat_prior: ArrayLike = _ONE,
        weights_prior: ArrayLike = _ONE,
        means_prior: ArrayLike = _ZERO,
        means_weight: ArrayLike = _ZERO,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    def _grid(self) -> tuple[int, ...]:
        return self.n_components, checks.whole_number("n_mix", self.n_mix, 1)

    def _shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        return super()._shapes(n_features) | {"w": self._grid()}

    def _emission(self, values: Values) -> Emission:
        return GaussianMixture(values["w"], values["m"], **{self._spread_name: values["c"]})

    def _values_of(self, emission: Any) -> Values:
        return super()._values_of(emission) | {"w": emission.weights}

    def _family(self, n_features: int) -> dict[str, Any]:
        return super()._family(n_features) | {"emission": "mixture", "components": self.n_mix}

    def _vague_values(self, data: Sequences) -> Values:
        return super()._vague_values(data) | {"w": np.full(self._grid(), 1 / self.n_mix)}

    def _emission_counts(self, n_features: int) -> Floats | None:
        return self._pseudocounts("weights_prior", self._grid())

    def _beliefs(self, n_features: int) -> dict[str, Belief]:
        shape, kind = self._shapes(n_features)["c"], self.covariance_type

        def above(name: str, shape: tuple[int, ...], flat: float) -> Floats:
            """How far an argument is above the value at which it does nothing."""
            given = getattr(self, name)
            return spread_over(name, flat if given is None else given, shape, flat) - flat

        if self._is_correlated:
            # An inverse Wishart's scale and degrees of freedom.
            prior = 0 if self.covars_prior is None else self.covars_prior
            sums, n_means = (
                spread_over("covars_prior", prior, shape),
                1 if kind == "full" else self.n_mix,
            )
            counts = above("covars_weight", shape[:-2], -(n_features + 1 + n_means))
        else:
            # An inverse gamma's shape and scale, for all the columns that share the variance.
            shared = n_features if kind == "spherical" else 1
            counts = 2 * above("covars_prior", shape, -1 - shared / 2) / shared
            sums = 2 * above("covars_weight", shape, 0) / shared
        weights = spread_over("means_weight", self.means_weight, self._grid(), 0)
        return self._means_belief(n_features, weights) | self._spread_belief(sums, counts)


class CategoricalHMM(BaseHMM):
    """One column of the symbols 0 to `n_features` - 1: `emissionprob_` is (K, `n_features`)."""

    _names: ClassVar = {**_CHAIN, "e": "emissionprob_"}
    _centre = "e"
    _is_one_column = True

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = _ONE,
        transmat_prior: ArrayLike = _ONE,
        *,
        emissionprob_prior: ArrayLike = _ONE,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        # A clone must not inherit the number of symbols that a fit happened to see.
        return {**super().get_params(deep), "n_features": self._n_features}

    def _count_features(self, data: Sequences, kept: Values) -> int:
        if data.values.shape[1] != 1:
            raise DataError(f"X has {data.values.shape[1]} columns, but symbols go in one")
        if self._n_features is not None:
            count = checks.whole_number("n_features", self._n_features, 1)
        elif "e" in kept:
            count = checks.numbers_of("emissionprob_", kept["e"], 2).shape[1]
        else:
            with data.naming_rows():
                count = 1 + int(np.nanmax(as_counts(data.values, 1, "categorical"), initial=0))
        if count > MOST_SYMBOLS:
            raise DataError(f"there would be {count:,} symbols; the limit is {MOST_SYMBOLS:,}")
        return count

    def _shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"e": (self.n_components, n_features)}

    def _emission(self, values: Values) -> Emission:
        return Categorical(values["e"])

    def _values_of(self, emission: Any) -> Values:
        return {"e": emission.probs}

    def _family(self, n_features: int) -> dict[str, Any]:
        return {"emission": Categorical.uniform(range(n_features))}

    def _emission_counts(self, n_features: int) -> Floats | None:
        return self._pseudocounts("emissionprob_prior", (self.n_components, n_features))


class PoissonHMM(BaseHMM):
    """Independent counts with the rates `lambdas_`, (K, D).

    The prior adds `lambdas_prior` events in `lambdas_weight` steps to each state.
    """

    _names: ClassVar = {**_CHAIN, "l": "lambdas_"}
    _centre = "l"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = _ONE,
        transmat_prior: ArrayLike = _ONE,
        lambdas_prior: ArrayLike = _ZERO,
        lambdas_weight: ArrayLike = _ZERO,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    def _shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"l": (self.n_components, n_features)}

    def _emission(self, values: Values) -> Emission:
        return Poisson(values["l"])

    def _values_of(self, emission: Any) -> Values:
        return {"l": emission.rates}

    def _family(self, n_features: int) -> dict[str, Any]:
        return {"emission": "poisson"}

    def _beliefs(self, n_features: int) -> dict[str, Belief]:
        shape = (self.n_components, n_features)
        events = spread_over("lambdas_prior", self.lambdas_prior, shape, 0)
        steps = spread_over("lambdas_weight", self.lambdas_weight, shape, 0)
        if not (events.any() or steps.any()):
            return {}
        return {"rates": Belief(np.zeros(self.n_components, bool), steps, events)}
