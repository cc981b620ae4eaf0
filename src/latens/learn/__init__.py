"""Learning an HMM from data alone: its parameters, its number of states and its emissions."""

from latens.learn.fit import fit_hmm

__all__ = ["fit_hmm"]
