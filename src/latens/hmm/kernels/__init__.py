"""Compiled recursions over a batch of windows. docs/architecture.md has the derivations."""

# These two register their versions of the functions that `rings` declares.
from latens.hmm.kernels import dense, sparse

__all__ = ["dense", "sparse"]
