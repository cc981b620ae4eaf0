"""latens: find the hidden states behind a time series.

Names load on first use, so that importing latens costs nothing until then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latens.catalog import load, save
    from latens.classify import Classifier, fit_classifier
    from latens.emissions import Categorical, Emission, Gaussian, Poisson, Product
    from latens.errors import (
        DataError,
        ImpossibleEvidenceError,
        LatensError,
        ModelError,
        ModelFileError,
    )
    from latens.hmm.model import HMM
    from latens.learn import fit_hmm
    from latens.sequences import Sequences

__version__ = "0.1.0"

__all__ = [
    "HMM",
    "Categorical",
    "Classifier",
    "DataError",
    "Emission",
    "Gaussian",
    "ImpossibleEvidenceError",
    "LatensError",
    "ModelError",
    "ModelFileError",
    "Poisson",
    "Product",
    "Sequences",
    "fit_classifier",
    "fit_hmm",
    "load",
    "save",
]

_MODULES = {
    "catalog": "load save",
    "classify": "Classifier fit_classifier",
    "emissions": "Categorical Emission Gaussian Poisson Product",
    "errors": "DataError ImpossibleEvidenceError LatensError ModelError ModelFileError",
    "hmm.model": "HMM",
    "learn": "fit_hmm",
    "sequences": "Sequences",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"latens.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'latens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
