"""Synthetic words: a buzzing voice whose two formants glide from vowel to vowel."""

import numpy as np
import soundfile

VOWELS = {"a": (750, 1200), "e": (450, 1900), "i": (280, 2300), "o": (450, 800), "u": (300, 700)}


def speak(word, rng, rate=8000):
    """One utterance, with a pitch, pace and throat of its own, and a peak of 0.5."""
    seconds = 0.16 * len(word) * rng.uniform(0.8, 1.25)
    pitch, throat = rng.uniform(100, 150), rng.uniform(0.95, 1.05)
    t = np.arange(int(seconds * rate)) / rate
    harmonics = pitch * np.arange(1, 3700 // pitch)[:, None]
    centres = (np.arange(len(word)) + 0.5) / len(word) * seconds
    tracks = [np.interp(t, centres, own) * throat for own in np.array([*map(VOWELS.get, word)]).T]
    gains = sum(1 / (1 + ((harmonics - track) / 90) ** 2) for track in tracks)
    wave = (gains * np.sin(2 * np.pi * harmonics * t)).sum(0) * np.sin(np.pi * t / seconds) ** 0.5
    return wave / abs(wave).max() / 2


def write(path, samples, rate=8000, subtype=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return path
