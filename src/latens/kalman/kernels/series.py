"""Taylor series of continuous-time dynamics over short steps."""

from latens.arrays import Floats
from latens.jit import kernel
from latens.simd import item, keep_loops_rolled


@kernel
def expand(drift: Floats, diffusion: Floats, unit: float, powers: Floats, spreads: Floats) -> int:
    """The terms of the transition and the noise for a step of `unit`, until all are zero."""
    keep_loops_rolled()
    n = len(drift)
    for i in range(n):
        for j in range(n):
            powers[0, i, j], powers[1, i, j] = 1.0 * (i == j), unit * item(drift, i, j)
            spreads[0, i, j], spreads[1, i, j] = 0.0, unit * item(diffusion, i, j)
    for k in range(2, len(powers)):
        is_over = True
        for i in range(n):
            for j in range(n):
                power = left = right = 0.0
                for c in range(n):
                    power += item(drift, i, c) * item(powers[k - 1], c, j)
                    left += item(drift, i, c) * item(spreads[k - 1], c, j)
                    right += item(drift, j, c) * item(spreads[k - 1], c, i)
                powers[k, i, j], spreads[k, i, j] = power * unit / k, (left + right) * unit / k
                is_over &= power == 0.0 and left + right == 0.0
        if is_over:
            return k
    return len(powers)


@kernel
def evaluate(terms: Floats, shares: Floats, out: Floats) -> None:
    """A polynomial for each column of `terms`, at each share, by Horner's rule."""
    keep_loops_rolled()
    for t in range(len(shares)):
        share = shares[t]
        for j in range(terms.shape[1]):
            sums = 0.0
            for k in range(len(terms) - 1, -1, -1):
                sums = sums * share + item(terms, k, j)
            out[t, j] = sums
