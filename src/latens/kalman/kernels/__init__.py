"""The Kalman recursions, in two arithmetics; docs/architecture.md says when each is used.

With n states, N is n padded to whole vectors, and the padding of every matrix stays zero.
A *root* is an (N + 1, N) array S. The state is its mean plus z S, where each z is independent and
standard normal, or flat (of infinite variance) where the last row holds a 1.
"""
