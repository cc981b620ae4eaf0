"""Learning words from recordings, and recognising them."""

import os
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Floats, Seed
from latens.classify import Classifier, group_labels
from latens.errors import DataError, ModelError
from latens.progress import Progress
from latens.sequences import Sequences
from latens.speech import training
from latens.speech.audio import AudioPath
from latens.speech.features import N_FEATURES, Utterance, features, read_utterance

_BLOCK_FILES = 512

_SHARPNESS, _HALVING_MISFIT = 0.32, 10.0
"""A clip of T frames counts as `_SHARPNESS` sqrt(T) observations, and as half of that if its
best log-likelihood per frame is `_HALVING_MISFIT` below the usual. Both were fitted to held-out
recordings; docs/words.md has the resulting calibration."""


class WordRecognizer(checks.Frozen):
    """Tells which of its `words` a recording holds. `fit_words` makes one.

    `classifier` has each word's HMM, and `usual_score` is the log-likelihood per frame that they
    gave the recordings that they learned from. Every verb takes a list of WAV or FLAC files, and
    answers for each file alone.
    """

    classifier: Classifier
    usual_score: float

    def __init__(self, classifier: Classifier, usual_score: float) -> None:
        if not isinstance(classifier, Classifier) or classifier.end != training.END_ROW:
            raise ModelError("classifier must be one that fit_words made")
        usual = float(checks.numbers_of("usual_score", usual_score, 0))
        vars(self).update(classifier=classifier, usual_score=usual)

    @property
    def words(self) -> tuple[Any, ...]:
        return self.classifier.labels

    def recognize(self, wav_paths: Iterable[AudioPath]) -> list[Any]:
        """The likeliest word for each file."""
        return self.recognize_with_confidence(wav_paths)[0]

    def recognize_with_confidence(self, wav_paths: Iterable[AudioPath]) -> tuple[list[Any], Floats]:
        """The likeliest word for each file, and the chance that it is the right one."""
        probs = self.probs(wav_paths)
        return [self.words[best] for best in probs.argmax(1)], probs.max(1)

    def probs(self, wav_paths: Iterable[AudioPath]) -> Floats:
        """The chance of each of `words`, (files, words), given that one of them was said."""
        paths = _listed(wav_paths)
        scores, frames = np.empty((len(paths), len(self.words))), np.empty((len(paths), 1))
        with Progress() as progress:
            for first in range(0, len(paths), _BLOCK_FILES):
                progress.update("file {:,} of {:,}", first + 1, len(paths))
                block = slice(first, first + _BLOCK_FILES)
                clips = [features(read_utterance(path)) for path in paths[block]]
                scores[block] = _frame_scores(self.classifier, clips)
                frames[block, 0] = [len(clip) for clip in clips]
        # Frames overlap, and a voice's quirks last through a word, so a clip is worth only a few
        # observations, and fewer still if even the best word fits it badly.
        best = scores.max(1, keepdims=True)
        misfit = 1 + np.maximum(self.usual_score - best, 0) / _HALVING_MISFIT
        odds = np.exp((scores - best) * _SHARPNESS * np.sqrt(frames) / misfit)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"classifier": self.classifier, "usual_score": self.usual_score}

    def __repr__(self) -> str:
        return f"WordRecognizer({len(self.words)} words)"


def fit_words(
    wav_paths: Iterable[AudioPath], labels: Iterable[Hashable], rng: Seed = 0
) -> WordRecognizer:
    """Learn words from WAV or FLAC files that hold one each; `labels` says which.

    The files may differ in rate, channels and loudness, and have silence or steady noise around
    the word. `rng` draws the varied copies that stand in for other voices and rooms. The cost is
    in proportion to the seconds of speech.
    """
    paths, random = _listed(wav_paths), checks.generator(rng)
    members = group_labels(labels, len(paths), "files")
    if not paths:
        raise DataError("wav_paths has no files to learn from")
    with Progress() as progress:
        said: list[Utterance] = []
        for path in paths:
            progress.update("reading file {:,} of {:,}", len(said) + 1, len(paths))
            said.append(read_utterance(path))
        examples = {word: [said[n] for n in own] for word, own in members.items()}
        classifier = training.train(examples, random, progress)
    scores = [
        _frame_scores(
            Classifier({word: model}, end=classifier.end), list(map(features, examples[word]))
        )
        for word, model in classifier.models.items()
    ]
    return WordRecognizer(classifier, float(np.median(np.vstack(scores))))


def _frame_scores(classifier: Classifier, clips: list[Floats]) -> Floats:
    data = Sequences(clips)
    # The end row's density is the same for every word, and belongs to no frame.
    end_score = -N_FEATURES / 2 * np.log(2 * np.pi)
    return np.asarray((classifier.log_likelihoods(data) - end_score) / data.lengths[:, None])


def _listed(wav_paths: Any) -> list[AudioPath]:
    if isinstance(wav_paths, str | os.PathLike) or not np.iterable(wav_paths):
        raise DataError("wav_paths must be a list of files; put a single one in a list")
    paths = list(wav_paths)
    for position, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise DataError(f"wav_paths[{position}] is a {type(path).__name__}, not a file's path")
    return paths
