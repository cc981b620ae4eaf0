"""The arithmetic of Dirichlet processes, for the kernels of every model that has one.

A vector of `weights` holds those of the atoms in use and, last, the rest of the mass.
"""

import math

from latens.arrays import Array, Floats
from latens.jit import inlined, kernel
from latens.random_kernels import log_beta, log_gamma, uniform

LEAST_WEIGHT = 1e-250
"""Keeps logarithms and shapes finite. A weight so small is never chosen."""


@kernel
def digamma(x: float) -> float:
    value = 0.0
    while x < 10:
        value, x = value - 1 / x, x + 1
    s = 1 / (x * x)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return value + math.log(x) - 0.5 / x - series


@kernel
def log_rising(a: float, n: float) -> float:
    """The logarithm of a (a + 1) ... (a + n - 1), for any real n from 0 up."""
    if n < 16 and n == int(n) and a < 1e15:
        product = 1.0
        for step in range(int(n)):
            product *= a + step
        return math.log(product)
    return math.lgamma(a + n) - math.lgamma(a)


@inlined
def expected_tables(concentration: float, customers: float) -> float:
    return concentration * (digamma(concentration + customers) - digamma(concentration))


@kernel
def draw_tables(stream: Array, concentration: float, customers: float) -> int:
    """The tables that customers open in a Chinese restaurant, in time that grows with those."""
    tables, seated = 0, 0.0
    while seated < customers:
        chance = concentration / (concentration + seated)
        if chance > 0.1:
            tables += uniform(stream) <= chance
        else:
            # The chance only falls: skip ahead as if it did not, and then thin.
            seated += math.floor(min(math.log(uniform(stream)) / math.log1p(-chance), customers))
            opens = uniform(stream) * chance <= concentration / (concentration + seated)
            tables += opens and seated < customers
        seated += 1
    return tables


@kernel
def draw_weights(stream: Array, shapes: Floats) -> None:
    """Replace `shapes` with a draw from their Dirichlet distribution."""
    top, mass = -math.inf, 0.0
    for k in range(len(shapes)):
        shapes[k] = log_gamma(stream, shapes[k])
        top = max(top, shapes[k])
    for k in range(len(shapes)):
        shapes[k] = math.exp(max(shapes[k] - top, -700.0))
        mass += shapes[k]
    for k in range(len(shapes)):
        shapes[k] = max(shapes[k] / mass, LEAST_WEIGHT)


@kernel
def break_stick(stream: Array, concentration: float, rest: float) -> tuple[float, float]:
    """The weight of the next new atom, and what then remains of `rest`."""
    taken, left = log_beta(stream, 1.0, concentration)
    return max(rest * math.exp(taken), LEAST_WEIGHT), max(rest * math.exp(left), LEAST_WEIGHT)


@kernel
def uncover(stream: Array, concentration: float, rate: float, n_atoms: int, weights: Floats) -> int:
    """Add unused atoms, each with probability 1 - exp(-`rate` weight), while `weights` has room.

    They are those in which a Poisson process along the rest of the mass has a point.
    Returns the new number of atoms.
    """
    while n_atoms < len(weights) - 1:
        wait = -math.log(uniform(stream)) / weights[n_atoms]
        if wait >= rate:
            break
        weights[n_atoms], weights[n_atoms + 1] = break_stick(
            stream, concentration, weights[n_atoms]
        )
        rate, n_atoms = rate - wait, n_atoms + 1
    return n_atoms


@inlined
def log_partition(concentration: float, n_atoms: int, customers: float) -> float:
    """The part of a partition's log-probability that depends on the concentration."""
    return n_atoms * math.log(concentration) - log_rising(concentration, customers)
