"""How one label depends on another, by correspondence analysis."""

import numpy as np

from latens.arrays import Floats, Ints

_MOST_LINKS = 20


def links(first: Ints, second: Ints) -> tuple[Floats, Floats, Floats]:
    """The strongest links between two labels of the same n things; none if either is constant.

    Returns each link's chi-squared less what chance gives, and both labels' scores (n, links).
    """
    (_, rows), (_, columns) = (np.unique(own, return_inverse=True) for own in (first, second))
    if not (rows.any() and columns.any()):
        return np.empty(0), np.empty((len(rows), 0)), np.empty((len(rows), 0))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    usual = np.outer(table.sum(1), table.sum(0)) / len(rows)
    # The added rows keep rare labels from counting for much.
    down, across = np.sqrt(table.sum(1) + 3)[:, None], np.sqrt(table.sum(0) + 3)[:, None]
    left, values, right = np.linalg.svd((table - usual) / down / across.T, full_matrices=False)
    excess = len(rows) * values[:_MOST_LINKS] ** 2 - np.sqrt(table.shape).sum() ** 2
    return excess, (left[:, :_MOST_LINKS] / down)[rows], (right[:_MOST_LINKS].T / across)[columns]
