"""A scikit-learn classifier of whole sequences."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from latens import checks
from latens.arrays import Array, Floats
from latens.classify import fit_classifier
from latens.errors import ModelError
from latens.frames import is_frame
from latens.hmm import em
from latens.sklearn.arguments import COVARIANCE_KINDS, fitting_generator


class HMMClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One HMM for each class, learned by `latens.fit_classifier` and kept as `model_`.

    `X` is a list of sequences, each (T,) or (T, D), or an array with one on each row.
    `n_mix` makes the emission a Gaussian mixture. `class_prior` is in the order of `classes_`.

    >>> X = ["abababab", "babababa", "aaaabbbb", "bbbbaaaa"]
    >>> HMMClassifier(2).fit(X, ["fast", "fast", "slow", "slow"]).predict(["aaabbb"]).tolist()
    ['slow']
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        emission: Any = "auto",
        covariance_type: str = "auto",
        n_mix: int | None = None,
        transitions: Any = "full",
        class_prior: ArrayLike | None = None,
        restarts: int = 8,
        n_iter: int = em.MAX_ITERATIONS,
        tol: float = em.TOLERANCE,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.emission, self.n_mix = n_components, emission, n_mix
        self.covariance_type, self.transitions = covariance_type, transitions
        self.class_prior, self.restarts, self.random_state = class_prior, restarts, random_state
        self.n_iter, self.tol = n_iter, tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """`y` has a label for each sequence."""
        checks.one_of("covariance_type", self.covariance_type, ("auto", *COVARIANCE_KINDS))
        emission, labels = self.emission, np.asarray(y)
        if self.n_mix is not None:
            checks.one_of("emission, with n_mix,", emission, ("auto", "gaussian", "mixture"))
            emission = "mixture"
        model = fit_classifier(
            _sequences(X),
            labels,
            self.n_components,
            emission,
            fitting_generator(self.random_state),
            class_probs=self.class_prior,
            covariance=COVARIANCE_KINDS.get(self.covariance_type, "auto"),
            components=self.n_mix,
            transitions=self.transitions,
            restarts=self.restarts,
            max_iter=checks.whole_number("n_iter", self.n_iter, 1),
            tol=self.tol,
        )
        names = model.models[model.labels[0]].emission.learnable()
        if self.covariance_type != "auto" and not any("variances" in name for name in names):
            raise ModelError("covariance_type is given, but the emission has no covariances")
        self.model_, self.classes_ = model, np.array(model.labels, labels.dtype)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """P(class | sequence), (sequences, classes)."""
        check_is_fitted(self)
        return self.model_.probs(_sequences(X))

    def predict(self, X: Any) -> Array:
        """Each sequence's most probable class."""
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])


def _sequences(X: Any) -> Any:
    """To scikit-learn, each row of a frame is a sample."""
    return X.to_numpy() if is_frame(X) else X
