"""Baum-Welch for all the words at once, since they share their silence and lend covariance.

A word's states are: silence, the word's own from left to right, silence, and a last one that
alone emits `END_ROW`. That row follows every clip, so that a word has to be said to its end.
"""

from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.classify import Classifier, followed_by
from latens.emissions import Gaussian
from latens.hmm.model import HMM
from latens.progress import Progress
from latens.sequences import Sequences
from latens.speech.features import N_FEATURES, PADDING, Utterance, features, varied_features

END_ROW = (1000.0,) * N_FEATURES

_ROUNDS = 4
_LEAST_COPIES, _LEAST_CLIPS = 3, 40
"""Varied copies of each recording, and the clips that they bring each word up to."""

_FRAMES_PER_STATE = 2.6
_LEAST_STATES, _MOST_STATES = 12, 60
_STAY, _SKIP, _STAY_SILENT = 0.7, 0.003, 0.8
_CLIPPED = 1e-7
"""The odds that a recording lacks one more state at its start or end.

Overlapping frames overstate their evidence; at better odds, "unlock" would pass for "lock".
"""

_MOST_OWN, _HALF_OWN_RECORDINGS = 0.8, 5
"""A state's own share of its covariance, and the recordings with which it has half of that."""

_MOST_TRUST, _HALF_TRUST_RECORDINGS = 0.97, 40
"""Likewise the share of the correlations that is kept, and the recordings of all words."""

_LEAST_VARIANCE, _DECIMALS = 0.02, 3
"""Features are logarithms of ratios, and have no units. Rounding keeps model files small."""

_LEAST_WEIGHT = 0.01


class _Sums(NamedTuple):
    """Of 1, y and y y' in each state, with the first silence standing for both."""

    counts: Floats
    first: Floats
    second: Floats


def train(
    examples: dict[Any, list[Utterance]], random: np.random.Generator, progress: Progress
) -> Classifier:
    clips: dict[Any, Sequences] = {}
    for word, said in examples.items():
        progress.update("varying word {} of {}", len(clips) + 1, len(examples))
        copies = max(_LEAST_COPIES, _LEAST_CLIPS // len(said) - 1)
        varied = [varied_features(one, random) for one in said for _ in range(copies)]
        clips[word] = followed_by(Sequences([*map(features, said), *varied]), END_ROW)
    recordings = [len(said) for said in examples.values()]
    sums = [_sums(data, _even_shares(data)) for data in clips.values()]
    for done in range(_ROUNDS):
        progress.update("round {} of {}", done + 1, _ROUNDS)
        # Variances alone align the frames as well as covariances do, and far sooner.
        models = _models(sums, recordings, correlated=False)
        pairs = zip(models, clips.values(), strict=True)
        sums = [_sums(data, model.smooth(data).probs) for model, data in pairs]
    models = _models(sums, recordings, correlated=True)
    return Classifier(dict(zip(examples, models, strict=True)), end=END_ROW)


def _even_shares(data: Sequences) -> Floats:
    """State probabilities that cut each clip into equal parts."""
    spoken = data.lengths - 2 * PADDING - 1
    size = int(np.clip(np.median(spoken) / _FRAMES_PER_STATE, _LEAST_STATES, _MOST_STATES))
    before, after = [0] * PADDING, [size + 1] * PADDING + [size + 2]
    paths = [part for n in spoken for part in (before, 1 + np.arange(n) * size // n, after)]
    return np.asarray(np.eye(size + 3)[np.concatenate(paths)])


def _sums(data: Sequences, probs: Floats) -> _Sums:
    by_state = [probs[:, 0] + probs[:, -2], *probs.T[1:-2]]
    parts = []
    for weights in by_state:
        near = np.flatnonzero(weights > _LEAST_WEIGHT)
        rows, weights = data.values[near], weights[near]
        parts.append((weights.sum(), weights @ rows, (rows.T * weights) @ rows))
    return _Sums(*map(np.array, zip(*parts, strict=True)))


def _models(sums: list[_Sums], recordings: list[int], correlated: bool) -> list[HMM]:
    silence = _Sums(*(np.sum([part[:1] for part in parts], 0) for parts in zip(*sums, strict=True)))
    groups = [silence, *(_Sums(*(part[1:] for part in own)) for own in sums)]
    means = [g.first / np.maximum(g.counts, _LEAST_WEIGHT)[:, None] for g in groups]
    scatters = [
        g.second - g.first[:, :, None] * m[:, None] for g, m in zip(groups, means, strict=True)
    ]
    pooled = sum(s.sum(0) for s in scatters) / sum(g.counts.sum() for g in groups)
    # Correlations that come from few recordings are mostly those recordings' accidents.
    trust = _MOST_TRUST * sum(recordings) / (sum(recordings) + _HALF_TRUST_RECORDINGS)
    damping = np.where(np.eye(N_FEATURES), 1, trust)
    covariances = []
    for group, scatter, count in zip(groups, scatters, [sum(recordings), *recordings], strict=True):
        own = _MOST_OWN * count / (count + _HALF_OWN_RECORDINGS)
        seen = (scatter + pooled) / (group.counts[:, None, None] + 1)
        mixed = (own * seen + (1 - own) * pooled) * damping + _LEAST_VARIANCE * np.eye(N_FEATURES)
        covariances.append(((mixed + mixed.swapaxes(1, 2)) / 2).round(_DECIMALS))

    models = []
    for centres, spreads in zip(means[1:], covariances[1:], strict=True):
        centres = np.vstack([means[0], centres, means[0], END_ROW]).round(_DECIMALS)
        spreads = np.vstack([covariances[0], spreads, covariances[0], [np.eye(N_FEATURES)]])
        emission = (
            Gaussian(centres, covariances=spreads)
            if correlated
            else Gaussian(centres, spreads.diagonal(0, 1, 2))
        )
        models.append(HMM(*_chain(len(centres) - 3), emission))
    return models


def _chain(size: int) -> tuple[Floats, Floats]:
    """Initial and transition probabilities for a word with so many states of its own."""
    own, late = slice(1, -2), _CLIPPED ** np.arange(size)
    entry = late / late.sum()
    moves = np.zeros((size + 3, size + 3))
    moves[0, 0], moves[0, own] = _STAY_SILENT, (1 - _STAY_SILENT) * entry
    for step, chance in enumerate([_STAY, 1 - _STAY - _SKIP, _SKIP]):
        moves[own, own] += chance * np.eye(size, k=step)
    moves[own, -2:] = (1 - _STAY) / 2 * late[::-1, None]
    moves[-2, -2:] = _STAY_SILENT, 1 - _STAY_SILENT
    moves[-1, -1] = 1
    return np.r_[1, entry, 0, 0] / 2, moves / moves.sum(1, keepdims=True)
