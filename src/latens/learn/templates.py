"""The families that `fit_hmm` knows by name, each as one state near the data."""

import difflib
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens import emissions
from latens.arrays import Floats
from latens.covariates import Covariates
from latens.emissions import Emission
from latens.emissions.gaussian import Kind
from latens.errors import ModelError

GAUSSIAN, POISSON, CATEGORICAL = "gaussian", "poisson", "categorical"
MIXTURE, AUTOREGRESSIVE, STUDENT = "mixture", "autoregressive", "student-t"
REGRESSIONS = ("regression", "bernoulli-regression", "poisson-regression")
COVARYING = (GAUSSIAN, MIXTURE, AUTOREGRESSIVE, STUDENT, REGRESSIONS[0])
"""Those that have a kind of covariance."""


class Shape(NamedTuple):
    """The options that shape a family."""

    components: int
    order: int
    regressors: Covariates | None


class _Request(NamedTuple):
    y: Floats
    """(T, D)"""
    kind: Kind
    is_flat: bool
    shape: Shape

    def full(self, values: Floats | float) -> Floats:
        """A parameter of one state."""
        return np.full((1,) if self.is_flat else (1, self.y.shape[1]), values)

    @property
    def positive_means(self) -> Floats:
        means = np.fmax(self.y, 0).sum(0) / np.maximum((self.y > 0).sum(0), 1)
        return np.where(means > 0, means, 1.0)


def _gamma(r: _Request) -> Emission:
    has_zeros = (r.y == 0).any(0)
    zero_probs = r.full(0.1 * has_zeros) if has_zeros.any() else None
    return emissions.Gamma(r.full(r.positive_means), 1.0, zero_probs)


def _multinomial(r: _Request) -> Emission:
    if r.y.shape[1] < 2:
        raise ModelError("a multinomial emission needs a column of counts for each of its kinds")
    total = max(1, int(np.median(np.nansum(r.y, axis=1))))
    return emissions.Multinomial(r.full(1 / r.y.shape[1]), total)


def _level_line(r: _Request, intercepts: Floats | float) -> dict[str, object]:
    assert r.shape.regressors is not None
    count, names = r.shape.regressors
    levels = r.full(intercepts)
    return {"coefficients": np.zeros((*levels.shape, count)), "intercepts": levels, "inputs": names}


def _regression(r: _Request) -> Emission:
    noise = emissions.Gaussian.around(r.y, r.kind, r.is_flat)
    line = emissions.GaussianRegression(**_level_line(r, 0.0), variances=1.0)  # type: ignore[arg-type]
    return line.with_noise(noise)


_MAKERS: dict[str, Callable[[_Request], Emission]] = {
    GAUSSIAN: lambda r: emissions.Gaussian.around(*r[:3]),
    POISSON: lambda r: emissions.Poisson(r.full(1.0)),
    MIXTURE: lambda r: emissions.GaussianMixture.around(*r[:3], r.shape.components),
    AUTOREGRESSIVE: lambda r: emissions.Autoregressive.around(*r[:3], r.shape.order),
    STUDENT: lambda r: emissions.StudentT.around(*r[:3]),
    "negative-binomial": lambda r: emissions.NegativeBinomial(r.full(1.0), 0.3),
    "gamma": _gamma,
    "von-mises": lambda r: emissions.VonMises(r.full(0.0), 1.0),
    "bernoulli": lambda r: emissions.Bernoulli(r.full(0.5)),
    "multinomial": _multinomial,
    REGRESSIONS[0]: _regression,
    REGRESSIONS[1]: lambda r: emissions.BernoulliRegression(**_level_line(r, 0.0)),  # type: ignore[arg-type]
    REGRESSIONS[2]: lambda r: emissions.PoissonRegression(
        **_level_line(r, np.log(r.positive_means))  # type: ignore[arg-type]
    ),
}

NAMES = (*_MAKERS, CATEGORICAL)
_CLASS_NAMES = {"gaussianmixture": MIXTURE, "gaussianregression": REGRESSIONS[0]}


def template(name: str, y: Floats, kind: Kind, is_flat: bool, shape: Shape) -> Emission:
    """For numbers (T, D); categorical columns each have a template of their own."""
    return _MAKERS[name](_Request(y, kind, is_flat, shape))


def family_name(name: object) -> str:
    """A name in any case and with any separators, as its class is written too."""
    spellings = {own.replace("-", ""): own for own in ("auto", *NAMES)} | _CLASS_NAMES
    letters = re.sub("[-_ ]", "", name).lower() if isinstance(name, str) else ""
    if letters not in spellings:
        close = difflib.get_close_matches(letters, spellings, 1)
        hint = f"; did you mean {spellings[close[0]]!r}?" if close else ""
        raise ModelError(f"emission must be 'auto' or one of {NAMES}, not {name!r}{hint}")
    return spellings[letters]
