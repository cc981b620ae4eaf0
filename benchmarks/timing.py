"""How every contender is timed."""

import time
from statistics import geometric_mean

SECONDS_PER_TIMING = 0.4
SETTLE_SECONDS = 0.15
"""The threads of BLAS and XLA spin for a while after their work, and would slow the next one."""


def measure(call):
    """The answer, and the least time of several calls after a first one that compiles."""
    time.sleep(SETTLE_SECONDS)
    answer, times = call(), []
    while len(times) < 2 or sum(times) < SECONDS_PER_TIMING:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return answer, min(times)


def print_summary(ratios):
    if ratios:
        print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x.\n")
