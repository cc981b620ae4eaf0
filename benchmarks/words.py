"""Spoken digits: accuracy and calibration with defaults, and one plain model beside hmmlearn.

python benchmarks/words.py --data FOLDER [--seed N]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

# Both libraries are faster without BLAS's threads on matrices this small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import sklearn
import soundfile
from hmmlearn.hmm import GaussianHMM
from scipy import fft, ndimage, signal

import latens as lt
from latens.speech.features import features, read_utterance

STATES, ITERATIONS, REPEATS = 8, 15, 3
INITIAL = np.eye(STATES)[0]
MOVES = (np.eye(STATES) + np.eye(STATES, k=1)) / 2
MOVES[-1, -1] = 1


class Digits:
    def __init__(self, folder):
        self.paths = np.array(sorted((folder / "fsdd").glob("*.wav")))
        if not len(self.paths):
            raise SystemExit(f"there are no recordings in {folder / 'fsdd'}")
        self.words, self.speakers, takes = np.array([p.stem.split("_") for p in self.paths]).T
        self.takes = takes.astype(int)
        self.official = self.takes >= 5, self.takes < 5
        self.voices = {name: self.speakers == name for name in np.unique(self.speakers).tolist()}


def mfcc(path):
    """The textbook's 39 features: 13 cepstra, and two orders of differences."""
    wave, rate = soundfile.read(path)
    wave = signal.lfilter([1, -0.97], 1, wave)
    frames = np.lib.stride_tricks.sliding_window_view(wave, rate // 40)[:: rate // 100]
    power = abs(fft.rfft(frames * np.hamming(rate // 40), 512)) ** 2
    mels = np.log1p(fft.rfftfreq(512, 1 / rate) / 700)
    edges = np.linspace(0, mels[-1], 28)
    filters = np.maximum(0, 1 - abs(mels[:, None] - edges[1:-1]) / edges[1])
    parts = [fft.dct(np.log(power @ filters + 1e-10), norm="ortho")[:, :13]]
    # Removing each clip's mean instead would cost this model three to five points.
    parts[0][:, 0] -= parts[0][:, 0].max()
    for _ in range(2):
        parts.append(ndimage.correlate1d(parts[-1], np.arange(-2, 3) / 10, axis=0, mode="nearest"))
    return np.hstack(parts)


def even_start(clips):
    rows = np.vstack(clips)
    states = np.concatenate([np.arange(len(clip)) * STATES // len(clip) for clip in clips])
    shares = [rows[states == state] for state in range(STATES)]
    return np.array([s.mean(0) for s in shares]), np.array([s.var(0) for s in shares])


class Latens:
    name = "latens"

    def train(self, clips, means, variances):
        start = lt.HMM(INITIAL, MOVES, lt.Gaussian(means, variances))
        return start.fit(lt.Sequences(clips), max_iter=ITERATIONS, tol=0, prior=0).model

    def score(self, models, clips):
        return lt.Classifier(models).log_likelihoods(clips)


class Hmmlearn:
    def __init__(self, implementation):
        self.name, self.implementation = f"hmmlearn, {implementation}", implementation

    def train(self, clips, means, variances):
        model = GaussianHMM(STATES, "diag", covars_prior=0, n_iter=ITERATIONS, tol=-np.inf)
        model.set_params(init_params="", implementation=self.implementation)
        model.startprob_, model.transmat_ = INITIAL, MOVES
        model.means_, model.covars_ = means, variances
        return model.fit(np.vstack(clips), [len(clip) for clip in clips])

    def score(self, models, clips):
        return np.array([[model.score(clip) for model in models.values()] for clip in clips])


def plain_model(library, clips, words, train, test):
    """The test clips' scores, whether each is right, and the seconds to train and to score."""
    names = np.unique(words)
    groups = {name: [clips[n] for n in np.flatnonzero(train & (words == name))] for name in names}
    starts = {name: even_start(own) for name, own in groups.items()}
    unseen = [clips[n] for n in np.flatnonzero(test)]
    started = time.perf_counter()
    models = {name: library.train(own, *starts[name]) for name, own in groups.items()}
    trained = time.perf_counter()
    scores = library.score(models, unseen)
    seconds = trained - started, time.perf_counter() - trained
    return scores, names[scores.argmax(1)] == words[test], seconds


def side_by_side(digits, clips):
    print(f"{STATES} states, 39 features, {ITERATIONS} iterations; the best of {REPEATS} runs\n")
    print("| library | training, s | scoring, s | right | scores differ from latens' by |")
    print("|---|---|---|---|---|")
    times, ours = [], None
    for library in (Latens(), Hmmlearn("scaling"), Hmmlearn("log")):
        try:
            runs = [
                plain_model(library, clips, digits.words, *digits.official) for _ in range(REPEATS)
            ]
        except ValueError as error:
            if ours is None:
                raise
            print(f"| {library.name} | fails: {error} | | | |")
            continue
        scores, right, _ = runs[0]
        ours = scores if ours is None else ours
        times.append(np.min([seconds for *_, seconds in runs], axis=0))
        cells = f"{times[-1][0]:.3f} | {times[-1][1]:.3f} | {right.mean():.1%}"
        print(f"| {library.name} | {cells} | {abs(scores / ours - 1).max():.0e} |")
    training, scoring = np.min(times[1:], axis=0) / times[0]
    print(f"\nlatens trains {training:.1f} and scores {scoring:.1f} times as fast.\n", flush=True)


def heard(recognizer, paths, truth):
    """Whether each answer is right, its confidence, and the HMMs' own posterior for it."""
    words, confidence = recognizer.recognize_with_confidence(paths)
    raw = recognizer.classifier.probs([features(read_utterance(path)) for path in paths]).max(1)
    return np.array([words == truth, confidence, raw])


def calibration_error(right, confidence):
    """The mean gap between confidence and accuracy, over ten bands of confidence."""
    bands = np.minimum(confidence * 10, 9).astype(int)
    return abs(np.bincount(bands, confidence - right)).sum() / len(right)


def report(name, results):
    right, confidence, raw = np.hstack(results)
    errors = [f"{calibration_error(right, own):.3f}" for own in (confidence, raw)]
    sure = confidence >= 0.9
    cells = [f"{right.mean():.1%}", f"{confidence.mean():.1%}", *errors]
    print(f"| {name} | {' | '.join(cells)} | {right[sure].mean():.1%} of {sure.mean():.0%} |")


def in_a_room(path, folder, decibels, rng):
    """A copy at 44.1 kHz, with white noise and up to 1.5 s more of it at either end."""
    wave, rate = soundfile.read(path)
    before, after = rng.integers(rate // 4, rate * 3 // 2, 2)
    room = np.pad(wave, (before, after))
    room += rng.normal(0, wave.std() * 10 ** (-decibels / 20), len(room))
    room = signal.resample_poly(room, 44100, rate)
    soundfile.write(copy := Path(folder, path.name), room / abs(room).max() / 2, 44100)
    return copy


def defaults(digits, clips, seed):
    paths, words, takes = digits.paths, digits.words, digits.takes

    def trial(train, test):
        recognizer = lt.speech.fit_words(paths[train], words[train], rng=seed)
        return heard(recognizer, paths[test], words[test])

    train, test = digits.official
    started = time.perf_counter()
    recognizer = lt.speech.fit_words(paths[train], words[train], rng=seed)
    trained = time.perf_counter()
    recognizer.recognize(paths[test])
    print(f"fit_words: {trained - started:.1f} s for {train.sum():,} files", end="; ")
    print(f"recognize: {time.perf_counter() - trained:.2f} s for {test.sum():,}\n")
    print(
        "| test | right | mean confidence | calibration error | of raw posteriors | from 0.9 up |"
    )
    print("|---|---|---|---|---|---|")
    report("Official split", [heard(recognizer, paths[test], words[test])])
    for decibels in (20, 10):
        with tempfile.TemporaryDirectory() as folder:
            rng = np.random.default_rng(seed)
            noisy = [in_a_room(path, folder, decibels, rng) for path in paths[test]]
            report(f"Untrimmed, noise {decibels} dB down", [heard(recognizer, noisy, words[test])])
    folds = [trial(takes // 5 != fold, takes // 5 == fold) for fold in np.unique(takes // 5)]
    report(f"Each five takes in turn (least {min(own[0].mean() for own in folds):.1%})", folds)
    voices = digits.voices.values()
    left_out = [trial(~own, own) for own in voices]
    report("One speaker left out", left_out)
    for count in (1, 3):
        few = (takes >= 30) & (takes < 30 + count)
        report(f"{count} of each word, same speaker", [trial(v & few, v & ~few) for v in voices])
    report("One speaker learned, five tested", [trial(v & train, ~v & test) for v in voices])

    print("\n| speaker left out | latens, defaults | hmmlearn, plain model |\n|---|---|---|")
    peer = [plain_model(Hmmlearn("log"), clips, words, ~own, own)[1] for own in voices]
    for name, ours, theirs in zip(digits.voices, left_out, peer, strict=True):
        print(f"| {name} | {ours[0].mean():.1%} | {theirs.mean():.1%} |")
    print(f"| all | {np.hstack(left_out)[0].mean():.1%} | {np.hstack(peer).mean():.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds fsdd/")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    digits = Digits(options.data)
    clips = [mfcc(path) for path in digits.paths]
    side_by_side(digits, clips)
    defaults(digits, clips, options.seed)


if __name__ == "__main__":
    main()
