"""The search for a start from which EM finds the sources."""

from collections.abc import Sequence

import numpy as np

from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import Climb
from latens.factorial.model import FactorialHMM


def search(signal: Signal, sizes: Sequence[int], is_exact: bool, rng: np.random.Generator) -> Climb:
    climbs, y = [], signal.filled
    for _ in range(8):
        means = [y[rng.integers(len(y), size=k)] / len(sizes) for k in sizes]
        moves = [0.8 * np.eye(k) + 0.2 / k for k in sizes]
        noise = np.eye(y.shape[1]) if signal.is_full else np.ones(y.shape[1])
        model = FactorialHMM([np.full(k, 1 / k) for k in sizes], moves, means, noise)
        climbs.append(Climb(signal, model, is_exact).run(40, 0.1))
    return max(climbs, key=lambda climb: climb.score)
