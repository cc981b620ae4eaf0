"""scikit-learn estimators with hmmlearn's names. docs/sklearn.md lists the differences."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("latens.sklearn needs scikit-learn: pip install 'latens[sklearn]'")

from latens.sklearn import hmm
from latens.sklearn.classifier import HMMClassifier
from latens.sklearn.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from latens.sklearn.monitor import ConvergenceMonitor

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "HMMClassifier",
    "PoissonHMM",
    "hmm",
]
