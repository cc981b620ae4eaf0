"""From spectra to features: find the word, take out the room, and describe what is left.

Saved recognisers hold models of these features, so a change to them needs a migration.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import DataError
from latens.speech.audio import FRAMES_PER_SECOND, FREQUENCIES, AudioPath, read_audio, spectra

N_BANDS, N_CEPSTRA = 24, 15
N_FEATURES = 3 * N_CEPSTRA
PADDING = 2
"""Silent frames put at either end, so that every word rises from silence and falls to it."""

MOST_SPEECH_SECONDS = 10

_LOWEST_HZ, _HIGHEST_HZ = 100, 3600
_BLUR_HZ = 140
"""Without this, the narrow low bands would tell apart the harmonics of a high voice."""

_TRIM_DB = 35
_FLOOR_DB = 40
"""What is this far below the loudest frame says more about the room than about the word."""

_MEAN_SHARE = 0.3
"""The part of a clip's mean spectrum that is put down to the microphone, and removed."""

_QUIET_FRAMES = 18
_PAUSE_FRAMES = 25
_CLICK_FRAMES = 4
_HANGOVER = 2
_SLOPE = np.arange(-3, 4) / 7

_COSINES = np.sqrt(2 / N_BANDS) * np.cos(
    np.outer(np.arange(N_BANDS) + 0.5, np.arange(N_CEPSTRA)) * np.pi / N_BANDS
)


class Utterance(NamedTuple):
    """The spectra of a word alone, and that of the noise behind it."""

    power: Array
    noise: Floats


def read_utterance(path: AudioPath) -> Utterance:
    power = spectra(*read_audio(path))
    bands = power @ _filters(1.0)
    if not bands.any():
        raise DataError(f"{path} is silent")
    if _is_steady_noise(power, bands):
        raise DataError(f"{path} is silent, but for steady noise")
    noise, audible = _background(power, bands)
    kept = _word_frames(bands.mean(1) * audible)
    if kept.sum() > MOST_SPEECH_SECONDS * FRAMES_PER_SECOND:
        raise DataError(
            f"{path} has {kept.sum() / FRAMES_PER_SECOND:.1f} s of sound without its pauses, and "
            f"the limit for one word is {MOST_SPEECH_SECONDS} s"
        )
    return Utterance(power[kept].astype(np.float32), noise)


def features(utterance: Utterance) -> Floats:
    """Mel cepstra with their slopes and curvatures, (frames, `N_FEATURES`)."""
    return _cepstra(_relative(_bands(utterance, 1.0)), _FLOOR_DB)


def varied_features(utterance: Utterance, random: np.random.Generator) -> Floats:
    """The features as another throat, microphone and room might have made them."""

    def colouring(*decibels: float) -> Floats:
        shape = _COSINES[:, 1:5] @ random.normal(0, decibels) * np.sqrt(N_BANDS / 2)
        return np.asarray(10 ** (shape / 10))

    stretch = random.integers(90, 111) / 100
    bands = _relative(_bands(utterance, stretch) * colouring(3, 2.1, 1.7, 1.5))
    hiss = colouring(8, 3, 2, 2)
    hiss *= 10 ** (-random.uniform(20, 50) / 10) / hiss.mean()
    bands += hiss * random.gamma(3, 1 / 3, bands.shape)
    return _cepstra(bands, _FLOOR_DB + random.uniform(-8, 8))


@cache
def _filters(stretch: float) -> Floats:
    """Triangles on the mel scale, (129, bands), for a spectrum whose frequencies are stretched."""
    knee, top = 3000 / max(1, stretch), FREQUENCIES[-1]
    mels = np.log1p(np.interp(FREQUENCIES, [0, knee, top], [0, knee * stretch, top]) / 700)
    edges = np.linspace(np.log1p(_LOWEST_HZ / 700), np.log1p(_HIGHEST_HZ / 700), N_BANDS + 2)
    triangles = np.maximum(0, 1 - abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    triangles = np.maximum(0, 1 - abs(FREQUENCIES[:, None] - FREQUENCIES) / _BLUR_HZ) @ triangles
    # Half the usual pre-emphasis, 3 dB an octave: more would lift hiss above weak consonants.
    emphasis = np.sin(np.pi / 2 * FREQUENCIES / top)
    return np.asarray(triangles / triangles.sum(0) * emphasis[:, None])


def _is_steady_noise(power: Floats, bands: Floats) -> bool:
    """Whether nothing starts or stops, and the spectrum flickers as noise does and tones do not."""
    if len(bands) < _PAUSE_FRAMES * 2:
        return False
    # The frames at either end reach past the recording.
    power, bands = power[2:-2], bands[2:-2] + 1e-10 * bands.max()
    smoothed = _around(bands, 2).mean(1)
    excess = (smoothed / np.median(smoothed, axis=0)).mean(1)
    if excess.min() < 0.6 or excess.max() > 1.6:
        return False
    # A word that fills the clip is its own median, but some band still rises and falls.
    swing = np.log(_around(bands, 4).mean(1)).std(0).max()
    return bool(swing < 0.45 and power.std(0).sum() > 0.7 * power.mean(0).sum())


def _background(power: Floats, bands: Floats) -> tuple[Floats, Array]:
    """The noise's spectrum, and the frames that stand out from it.

    The quietest frames are noise only if they are steady and well below the rest; in a trimmed
    recording they belong to the word.
    """
    energy = bands.mean(1)
    unknown = np.zeros(power.shape[1]), np.ones(len(power), bool)
    least = 1e-10 * energy.max()
    level = _around(np.log(bands + least).mean(1), 1).mean(1)
    # Digital silence, as editors add it, says nothing about the room.
    level[_around(energy, 2).min(1) < 10 * least] = np.inf
    if np.isfinite(level).sum() < 2 * _QUIET_FRAMES:
        return unknown
    quietest = np.sort(level)[:_QUIET_FRAMES]
    quiet = level < quietest[-1] + 0.3
    if quietest[-1] - quietest[3] > 0.4 or energy[quiet].mean() > energy.max() / 5:
        return unknown
    excess = (bands / (bands[quiet].mean(0) + least)).mean(1)
    audible = _around(excess, 1).mean(1) > 2
    return (power[quiet].mean(0), audible) if energy[audible].any() else unknown


def _word_frames(energy: Floats) -> Array:
    """Which frames to keep: not the silence around the word, long pauses, or distant clicks."""
    lasting = np.sort(_around(energy, _CLICK_FRAMES), axis=1)[:, _CLICK_FRAMES]
    peak = lasting.max() or energy.max()
    loud = np.flatnonzero(energy > peak * 10 ** (-_TRIM_DB / 10))
    bursts = np.split(loud, np.flatnonzero(np.diff(loud) > _PAUSE_FRAMES) + 1)
    loudness = [(lasting[burst] ** 0.3).sum() for burst in bursts]
    kept = np.zeros(len(energy), bool)
    for burst, own in zip(bursts, loudness, strict=True):
        if own >= 0.15 * max(loudness):
            kept[max(0, burst[0] - _HANGOVER) : burst[-1] + 1 + _HANGOVER] = True
    return kept


def _bands(utterance: Utterance, stretch: float) -> Floats:
    filters = _filters(stretch)
    noise = utterance.noise @ filters
    return np.asarray(np.maximum(utterance.power @ filters - noise, 0.2 * noise))


def _relative(bands: Floats) -> Floats:
    return np.asarray(bands / bands.mean(1).max())


def _cepstra(bands: Floats, floor_db: float) -> Floats:
    floored = np.full((len(bands) + 2 * PADDING, N_BANDS), 10 ** (-floor_db / 10))
    floored[PADDING:-PADDING] += bands
    cepstra = np.log(floored) @ _COSINES
    weights = floored.mean(1) ** 0.25
    cepstra[:, 1:] -= _MEAN_SHARE * (weights @ cepstra[:, 1:]) / weights.sum()
    slopes = _SLOPE @ _around(cepstra, 3)
    return np.hstack([cepstra, slopes, _SLOPE @ _around(slopes, 3)])


def _around(values: Floats, reach: int) -> Floats:
    """Each row with its neighbours, (T, 2 reach + 1, ...); the first and last rows repeat."""
    rows = np.arange(len(values))[:, None] + np.arange(-reach, reach + 1)
    return values.take(rows, axis=0, mode="clip")
