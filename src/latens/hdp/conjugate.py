"""What the HDP-HMM asks of a family of emissions with a conjugate prior."""

import operator
from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.emissions import Emission, Product
from latens.emissions.base import Bundle, Rows
from latens.emissions.product import write_sum
from latens.random_kernels import stream_from

WIDENINGS = (1.0, 1 / 4, 1 / 16, 1 / 64)
"""The factors on a prior's strength that `Conjugate.tuned` tries."""

_NO_STREAM = np.empty(0, np.uint64)


def stream_or_none(rng: np.random.Generator | None) -> Array:
    """What tells a kernel to draw, or to take expectations."""
    return _NO_STREAM if rng is None else stream_from(rng)


class Evidence(ABC):
    """The log-densities of some states, as the passes of an HMM ask an emission for them."""

    n_states: int

    @abstractmethod
    def write_log_density(self, rows: Rows, out: Floats) -> None: ...

    @abstractmethod
    def statistics(self, rows: Rows, weights: Floats) -> Floats:
        """The family's sums, with a padded column for each state."""

    @abstractmethod
    def factors(self) -> Floats:
        """(K, S). Their products with sums add up to those rows' expected log-density."""

    def table(self) -> Floats | None:
        return None

    def completed(self, rows: Rows, path: Ints, rng: np.random.Generator) -> Rows:
        """The rows, with draws in any gaps that the family's sums cannot skip."""
        return rows


class Conjugate(ABC):
    """All that rows say about a state is in their S sums, so parameters can be integrated out."""

    size: int
    """S"""

    @abstractmethod
    def sums(self, rows: Rows, path: Ints, n_states: int) -> Floats:
        """(K, S), for completed rows."""

    @abstractmethod
    def log_marginals(self, sums: Floats) -> Floats:
        """log p(each state's rows), less their `constant`."""

    def constant(self, rows: Rows) -> float:
        """The part of the log-density that is the same in every state."""
        return 0.0

    @abstractmethod
    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> Evidence:
        """That of a draw from the posterior; or, without `rng`, its expectation."""

    @abstractmethod
    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        """A draw from the posterior; or, without `rng`, its mean."""

    @abstractmethod
    def features(self, rows: Rows) -> Floats:
        """As `Emission.features`."""

    def contexts(self, rows: Rows) -> Floats | None:
        """Further features, where rows differ mainly in the company that they keep."""
        return None

    def tuned(self, sums: Floats) -> "Conjugate":
        """The same family, under whichever of a few priors suits these states best."""
        return self

    def misses(self, rows: Rows, path: Ints, sums: Floats) -> Floats:
        """Numbers (T, any) that are independent from row to row within a state, if it fits."""
        return self.features(rows)


class Joint(Conjugate):
    """Families that are independent given the state, as in a `Product`."""

    def __init__(self, parts: list[Conjugate], columns: tuple[tuple[int, ...], ...]) -> None:
        self.parts, self.columns = parts, columns
        *self._cuts, self.size = accumulate(part.size for part in parts)

    def _each(self, sums: Floats) -> list[tuple[Conjugate, Floats]]:
        pieces = map(np.ascontiguousarray, np.split(sums, self._cuts, axis=1))
        return list(zip(self.parts, pieces, strict=True))

    def sums(self, rows: Bundle, path: Ints, n_states: int) -> Floats:
        pairs = zip(self.parts, rows.parts, strict=True)
        return np.hstack([part.sums(own, path, n_states) for part, own in pairs])

    def log_marginals(self, sums: Floats) -> Floats:
        return np.asarray(sum(part.log_marginals(own) for part, own in self._each(sums)))

    def constant(self, rows: Bundle) -> float:
        return sum(part.constant(own) for part, own in zip(self.parts, rows.parts, strict=True))

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> Evidence:
        return _JointEvidence([part.evidence(own, rng) for part, own in self._each(sums)])

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        return Product([part.emission(own, rng) for part, own in self._each(sums)], self.columns)

    def features(self, rows: Bundle) -> Floats:
        return np.hstack([p.features(own) for p, own in zip(self.parts, rows.parts, strict=True)])

    def contexts(self, rows: Bundle) -> Floats | None:
        each = (part.contexts(own) for part, own in zip(self.parts, rows.parts, strict=True))
        found = [own for own in each if own is not None]
        return np.hstack(found) if found else None

    def tuned(self, sums: Floats) -> "Joint":
        return Joint([part.tuned(own) for part, own in self._each(sums)], self.columns)

    def misses(self, rows: Bundle, path: Ints, sums: Floats) -> Floats:
        pairs = zip(self._each(sums), rows.parts, strict=True)
        return np.hstack([part.misses(own, path, totals) for (part, totals), own in pairs])


class _JointEvidence(Evidence):
    def __init__(self, parts: list[Evidence]) -> None:
        self.parts, self.n_states = parts, parts[0].n_states

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        write_sum(self.parts, rows, out)

    def statistics(self, rows: Bundle, weights: Floats) -> Floats:
        pairs = zip(self.parts, rows.parts, strict=True)
        return np.vstack([part.statistics(own, weights) for part, own in pairs])

    def factors(self) -> Floats:
        return np.hstack([part.factors() for part in self.parts])

    def completed(self, rows: Bundle, path: Ints, rng: np.random.Generator) -> Bundle:
        pairs = zip(self.parts, rows.parts, strict=True)
        filled = [part.completed(own, path, rng) for part, own in pairs]
        # The same rows tell the caller that what it knows of them still holds.
        return rows if all(map(operator.is_, filled, rows.parts)) else Bundle(filled)


class Tempered(Conjugate):
    """A family in which each row counts as `power` of a row."""

    def __init__(self, whole: Conjugate, power: float) -> None:
        self.whole, self.power, self.size = whole, power, whole.size

    def sums(self, rows: Rows, path: Ints, n_states: int) -> Floats:
        return self.whole.sums(rows, path, n_states)

    def log_marginals(self, sums: Floats) -> Floats:
        return self.whole.log_marginals(self.power * sums)

    def constant(self, rows: Rows) -> float:
        return self.power * self.whole.constant(rows)

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> Evidence:
        return _TemperedEvidence(self.whole.evidence(self.power * sums, rng), self.power)

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        return self.whole.emission(self.power * sums, rng)

    def features(self, rows: Rows) -> Floats:
        return self.whole.features(rows)

    def contexts(self, rows: Rows) -> Floats | None:
        return self.whole.contexts(rows)


class _TemperedEvidence(Evidence):
    def __init__(self, whole: Evidence, power: float) -> None:
        self.whole, self.power, self.n_states = whole, power, whole.n_states

    def write_log_density(self, rows: Rows, out: Floats) -> None:
        self.whole.write_log_density(rows, out)
        out[:, : self.n_states] *= self.power

    def statistics(self, rows: Rows, weights: Floats) -> Floats:
        return self.whole.statistics(rows, weights)

    def factors(self) -> Floats:
        return self.power * self.whole.factors()

    def completed(self, rows: Rows, path: Ints, rng: np.random.Generator) -> Rows:
        return self.whole.completed(rows, path, rng)
