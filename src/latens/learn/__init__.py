"""Learning an HMM from data alone: its parameters, its number of states and its emissions."""

from latens.learn.fit import fit_hmm
from latens.learn.validation import cross_validate

__all__ = ["cross_validate", "fit_hmm"]
