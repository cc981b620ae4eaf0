"""Whether a tracking model's errors are as it expects, in plain words."""

import numpy as np
from scipy import fft

from latens.arrays import Floats, Ints
from latens.report import panels

FINE = "No sign of misfit."

_MOST_VALUES, _LONGEST_CYCLE = 200_000, 2_000
_SURPRISING = 6.0


def _autocorrelation(errors: Floats) -> Floats:
    centred = np.nan_to_num(errors - np.nanmean(errors))
    size = fft.next_fast_len(2 * len(centred), real=True)
    sums = fft.irfft(abs(fft.rfft(centred, size)) ** 2, size)
    return np.asarray(sums[: min(_LONGEST_CYCLE, len(errors) // 3) + 1] / (sums[0] or 1))


def _memory(errors: Floats) -> list[str]:
    # Two jumps are no cycle.
    correlations = _autocorrelation(errors.clip(-3, 3))
    # A finding has to be both beyond chance, at any of these lags, and large enough to matter.
    chance = np.sqrt(2 * np.log(50 * len(correlations)) / np.count_nonzero(errors == errors))
    limit = max(0.15, chance)
    # A cycle's errors come back after they have parted.
    turn = int(np.argmax(correlations < 0))
    later = np.where(np.arange(len(correlations)) > turn, correlations, 0) * (turn > 0)
    if later.max() > limit:
        peaks = (later > 0.8 * later.max()) & (later >= np.append(later[1:], 0))
        lag = int(peaks.argmax())
        return [
            f"The model misses a cycle or season of about {lag:,} rows (its errors have "
            f"correlation {later[lag]:.2f} that far apart). The forecast will not continue it."
        ]
    if abs(correlations[1:21]).max() > limit:
        lag = 1 + int(abs(correlations[1:21]).argmax())
        return [
            f"The model misses a pattern: its errors have correlation {correlations[lag]:.2f} at "
            f"lag {lag}. The bands are then less reliable."
        ]
    return []


def check_track(name: str, errors: Floats, offsets: Ints, row_numbers: Ints) -> panels.Check:
    """`errors` are those of the forecasts of each next row, in standard deviations."""
    first = max(0, int(np.argmax(errors == errors)) - 3)
    part = errors[first : first + _MOST_VALUES]
    check = panels.residual_check(name, part, np.unique((offsets - first).clip(0, len(part))))
    if not check.charts:
        return check
    findings, sizes = _memory(part), np.nan_to_num(abs(errors))
    if (count := int((sizes > _SURPRISING).sum())) > 0:
        findings.append(
            f"The model does not expect the jump in row {row_numbers[sizes.argmax()]} "
            f"({sizes.max():,.0f} standard deviations){f', nor {count - 1:,} more' * (count > 1)}. "
            "Near a jump, the estimate is less sure than its band says."
        )
    scored = errors[errors == errors]
    thirds = [np.sqrt(np.mean(own**2)) for own in np.array_split(scored, 3)]
    if not count and max(thirds) > (1.5 + 10 / np.sqrt(len(scored))) * min(thirds):
        findings.append("The noise changes over time, and the bands show only its average.")
    spread = float(np.sqrt(np.mean(scored**2)))
    if abs(np.log(spread)) > 0.2 + 3 / np.sqrt(len(scored)):
        findings.append(f"The errors are {spread:.2g} times as large as the model expects.")
    return check._replace(findings=findings or [FINE])
