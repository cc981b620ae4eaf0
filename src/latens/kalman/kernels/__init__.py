"""The Kalman recursions, in two arithmetics; docs/architecture.md says when each is used.

With n states, N is n padded to whole vectors, and the padding of every matrix stays zero.
A *root* is an (N + 1, N) array S. The state is its mean plus z S, where each z is independent and
standard normal. Where the last row holds 1 it is *flat*, of infinite variance, and where it holds
-1 it is *faint*, of vanishing variance.
"""
