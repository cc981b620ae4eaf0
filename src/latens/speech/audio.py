"""From an audio file to short-time spectra of the telephone band, whatever the file's rate."""

import os
import re

import numpy as np

from latens.arrays import Floats
from latens.errors import DataError

AudioPath = str | os.PathLike[str]

FRAMES_PER_SECOND = 100
FREQUENCIES = np.linspace(0, 4000, 129)
"""Of the spectra's columns, in Hz. Every usual rate has this band, so rates can be mixed."""

MOST_SECONDS = 60
LEAST_RATE = 4000

_FRAME_SECONDS = 0.025
_BLOCK_SAMPLES = 1 << 20
_DITHER = {"PCM_U8": 2**-6, "PCM_S8": 2**-6, "PCM_16": 2**-14}
"""The range of a recording of silence, one step either way."""

# libsndfile reads a WAV file that ends early, and says so only in its log.
_SHORTFALL = re.compile(r"^data : (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7FFF0000
"""Programs that write to a pipe declare a size above this."""


def read_audio(path: AudioPath) -> tuple[Floats, int]:
    """Samples (channels, T) around 0 and within [-1, 1], and their rate."""
    import soundfile

    with open(path, "rb") as file:
        if not file.peek(1):
            raise DataError(f"{path} is empty")
        try:
            with soundfile.SoundFile(file) as sound:
                rate, dither = sound.samplerate, _DITHER.get(sound.subtype, 0.0)
                if rate < LEAST_RATE:
                    raise DataError(
                        f"{path} has {rate} samples a second; speech needs {LEAST_RATE}"
                    )
                if sound.frames > MOST_SECONDS * rate:
                    raise DataError(
                        f"{path} lasts {sound.frames / rate:,.1f} s, and the limit is "
                        f"{MOST_SECONDS} s; cut it into one file for each word"
                    )
                declared = _SHORTFALL.search(sound.extra_info)
                if declared and int(declared[1]) < _UNKNOWN_SIZE:
                    raise DataError(f"{path} is cut short: it ends before its header says it does")
                samples = np.ascontiguousarray(sound.read(sound.frames, always_2d=True).T)
        except (soundfile.SoundFileError, TypeError) as error:
            reason = getattr(error, "error_string", error)
            raise DataError(f"{path} is not WAV or FLAC audio, or is damaged: {reason}") from None
    if samples.size == 0:
        raise DataError(f"{path} is empty: it has a header but no samples")
    if not np.isfinite(samples).all():
        raise DataError(f"{path} is damaged: it holds samples that are NaN or infinite")
    if (extent := np.ptp(samples, axis=1).max()) <= dither:
        raise DataError(f"{path} is silent")
    return (samples - samples.mean(1, keepdims=True)) / extent, rate


def spectra(samples: Floats, rate: int) -> Floats:
    """The power at `FREQUENCIES` in each frame, (frames, 129).

    Frames have a fixed duration, which makes resampling needless. The channels' powers are
    added, since their samples could cancel.
    """
    width, size = round(_FRAME_SECONDS * rate), round(rate / FREQUENCIES[1])
    starts = np.arange(0, samples.shape[1], rate / FRAMES_PER_SECOND).astype(np.int64)
    padded = np.zeros((len(samples), samples.shape[1] + width))
    padded[:, width // 2 : width // 2 + samples.shape[1]] = samples
    windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
    power = np.zeros((len(starts), len(FREQUENCIES)))
    block = max(1, _BLOCK_SAMPLES // (width * len(samples)))
    for first in range(0, len(starts), block):
        frames = windows[:, starts[first : first + block]]
        frames = (frames - frames.mean(2, keepdims=True)) * np.hamming(width)
        waves = np.fft.rfft(frames, size)[:, :, : len(FREQUENCIES)]
        power[first : first + block, : waves.shape[2]] = (waves.real**2 + waves.imag**2).sum(0)
    return power
