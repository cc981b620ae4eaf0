"""latens: find the hidden states behind a time series.

Names load on first use, so that importing latens costs nothing until then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latens import mcmc, robot, speech
    from latens.catalog import load, save
    from latens.classify import Classifier, fit_classifier
    from latens.emissions import (
        Autoregressive,
        Bernoulli,
        BernoulliRegression,
        Binomial,
        Categorical,
        Emission,
        Family,
        Gamma,
        Gaussian,
        GaussianMixture,
        GaussianRegression,
        Multinomial,
        NegativeBinomial,
        Poisson,
        PoissonRegression,
        Product,
        StudentT,
        VonMises,
        check_family,
    )
    from latens.errors import (
        DataError,
        DegeneracyWarning,
        ImpossibleEvidenceError,
        LatensError,
        ModelError,
        ModelFileError,
        SamplingWarning,
    )
    from latens.factorial.fit import fit_factorial
    from latens.factorial.model import FactorialHMM
    from latens.hdp.fit import fit_hdp_hmm
    from latens.hmm.driven import LogisticTransition
    from latens.hmm.model import HMM
    from latens.hmm.semi_markov import SemiMarkov
    from latens.kalman.choosing import fit_track
    from latens.kalman.linear import LinearGaussian
    from latens.kalman.nonlinear import NonlinearGaussian
    from latens.kalman.ready import (
        constant_acceleration,
        constant_velocity,
        local_level,
        local_trend,
    )
    from latens.kalman.switching import SwitchingGaussian
    from latens.learn import cross_validate, fit_hmm
    from latens.particle import ParticleFilter, ParticleModel, resample
    from latens.sequences import Sequences
    from latens.tracker import Tracker

__version__ = "0.1.0"

__all__ = [
    "HMM",
    "Autoregressive",
    "Bernoulli",
    "BernoulliRegression",
    "Binomial",
    "Categorical",
    "Classifier",
    "DataError",
    "DegeneracyWarning",
    "Emission",
    "FactorialHMM",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "GaussianRegression",
    "ImpossibleEvidenceError",
    "LatensError",
    "LinearGaussian",
    "LogisticTransition",
    "ModelError",
    "ModelFileError",
    "Multinomial",
    "NegativeBinomial",
    "NonlinearGaussian",
    "ParticleFilter",
    "ParticleModel",
    "Poisson",
    "PoissonRegression",
    "Product",
    "SamplingWarning",
    "SemiMarkov",
    "Sequences",
    "StudentT",
    "SwitchingGaussian",
    "Tracker",
    "VonMises",
    "check_family",
    "constant_acceleration",
    "constant_velocity",
    "cross_validate",
    "fit_classifier",
    "fit_factorial",
    "fit_hdp_hmm",
    "fit_hmm",
    "fit_track",
    "load",
    "local_level",
    "local_trend",
    "mcmc",
    "resample",
    "robot",
    "save",
    "speech",
]

_MODULES = {
    "catalog": "load save",
    "classify": "Classifier fit_classifier",
    "emissions": "Autoregressive Bernoulli BernoulliRegression Binomial Categorical Emission "
    "Family Gamma Gaussian GaussianMixture GaussianRegression Multinomial NegativeBinomial "
    "Poisson PoissonRegression Product StudentT VonMises check_family",
    "errors": "DataError DegeneracyWarning ImpossibleEvidenceError LatensError ModelError "
    "ModelFileError SamplingWarning",
    "factorial.fit": "fit_factorial",
    "factorial.model": "FactorialHMM",
    "hdp.fit": "fit_hdp_hmm",
    "hmm.driven": "LogisticTransition",
    "hmm.model": "HMM",
    "hmm.semi_markov": "SemiMarkov",
    "kalman.choosing": "fit_track",
    "kalman.linear": "LinearGaussian",
    "kalman.nonlinear": "NonlinearGaussian",
    "kalman.ready": "constant_acceleration constant_velocity local_level local_trend",
    "kalman.switching": "SwitchingGaussian",
    "learn": "cross_validate fit_hmm",
    "particle": "ParticleFilter ParticleModel resample",
    "sequences": "Sequences",
    "tracker": "Tracker",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("mcmc", "robot", "speech"):
            return import_module(f"latens.{name}")
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"latens.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'latens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
