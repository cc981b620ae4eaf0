"""A run of EM as hmmlearn records it and stops it."""

import math
import sys
from collections import deque

from latens.hmm.em import Climb
from latens.progress import Progress
from latens.sklearn.priors import Pseudocounts, step


class ConvergenceMonitor:
    """`history` holds the log-likelihood at the start of each of the `iter` iterations.

    To stop by another rule, override `converged` and assign an instance to `monitor_`.
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.history: deque[float] = deque()
        self.iter = 0

    @property
    def _gain(self) -> float:
        return self.history[-1] - self.history[-2] if len(self.history) > 1 else math.nan

    @property
    def converged(self) -> bool:
        """Whether the last change was under `tol`. Running out of iterations does not count."""
        # A prior can lower the likelihood for many iterations, so a fall is no sign of the end.
        return bool(abs(self._gain) < self.tol)

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print(f"{self.iter:10} {log_prob:16.8f} {self._gain:+16.8f}", file=sys.stderr)

    def __repr__(self) -> str:
        fields = {**vars(self), "history": list(self.history), "converged": self.converged}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in fields.items())})"


def follow(climb: Climb, added: Pseudocounts, monitor: ConvergenceMonitor, n_iter: int) -> None:
    """Iterate until the monitor is satisfied, `n_iter` is reached, or the data is impossible."""
    monitor.iter = 0
    monitor.history.clear()
    is_last = n_iter == 0
    with Progress() as progress:
        while not is_last and climb.log_likelihood > -math.inf:
            monitor.report(float(climb.log_likelihood))
            is_last = monitor.converged or len(climb.history) + 1 == n_iter
            step(climb, added, is_last)
            progress.update("iteration {}: log-likelihood {:.2f}", monitor.iter, climb.history[-1])
