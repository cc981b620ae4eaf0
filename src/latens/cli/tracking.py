"""`latens track`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl

from latens import catalog, storage
from latens.arrays import Array, Floats
from latens.cli import inputs, terminal
from latens.cli.track_readings import Quirks
from latens.cli.track_times import keys_ahead, timing_note
from latens.errors import ModelError
from latens.kalman.angles import Circle
from latens.kalman.choosing import TrackFit, fit_track
from latens.report import track_summary
from latens.report.panels import Check
from latens.report.summary import describe_columns
from latens.report.track_checks import FINE, check_track
from latens.report.track_page import render_track
from latens.report.track_summary import Estimates
from latens.tables.roles import Series
from latens.tables.writing import to_csv

_OUTPUTS = ("model.json", "track.csv", "forecast.csv", "report.html")
_MOST_ROWS_AHEAD = 10_000_000
_DIGITS = 5
"""Of a standard deviation, which sets those of the estimate too."""


@dataclass(frozen=True)
class Choices:
    model: str
    steps: int
    band: float
    noise: str | None
    keep_outliers: bool


def run(source: inputs.Source, choices: Choices, out: Path) -> None:
    if not 1 <= choices.band < 100:
        raise ModelError(f"--band is a per cent from 1 to under 100, not {choices.band:g}")
    reach, noise = NormalDist().inv_cdf(0.5 + choices.band / 200), _known_noise(choices.noise)
    targets = [out / name for name in _OUTPUTS]
    inputs.refuse_to_overwrite(targets, source.path)
    inputs.check_folder(out)
    if (out / "states.csv").exists():
        raise ModelError(f"{out} holds the results of latens fit; choose another --out")

    series = source.read(measures=True, is_timed=True)
    if len(series.data) * choices.steps > _MOST_ROWS_AHEAD:
        raise ModelError(f"the forecast would have over {_MOST_ROWS_AHEAD:,} rows; lower --steps")
    facts = describe_columns(source.path.name, series)
    terminal.say(*facts)
    with inputs.in_terms_of(source, series):
        fit = fit_track(
            series.data, choices.model, noise=noise, keep_outliers=choices.keep_outliers
        )
        results = [_follow(series, fit, d, choices.steps) for d in range(len(fit.parts))]
    columns, checks = map(list, zip(*results, strict=True))
    notes = [*track_summary.describe_outliers(fit, series), *fit.notes]

    keys = keys_ahead(series, choices.steps, fit.step, fit.model.time_unit)
    timed = [keys[name] for name in keys if name not in (*series.by, "ahead")]
    later = pl.select(pl.concat_str(timed or ["+" + keys["ahead"].cast(pl.String)], separator=" "))
    known_by = None if source.by is None and not series.by else series.by
    # A time that was only found is found again, as cautiously, in the next file.
    known_time = [] if series.stamps is None else None if source.time is None else series.time
    habits = inputs.Habits(known_by, known_time, list(source.dialect.missing))
    band = choices.band, reach
    contents = [
        catalog.to_text(
            fit.model,
            table=habits._asdict(),
            timing=timing_note(series, fit.step),
            readings=Quirks.of(fit)._asdict(),
        ),
        to_csv(_track_table(series, fit, columns, reach)),
        to_csv(_forecast_table(keys, fit, columns, reach)),
        render_track(
            source.path.name, facts + notes, series, fit, columns, checks, later[:, 0], band
        ),
    ]
    out.mkdir(parents=True, exist_ok=True)
    storage.write_files(dict(zip(targets, contents, strict=True)))

    terminal.say(*notes)
    terminal.show_table(*track_summary.noise_table(fit, series))
    for check in checks:
        terminal.say(
            *(f"{check.name}: {own}" for own in check.findings if check.charts and own != FINE)
        )
    terminal.say(f"Wrote {', '.join(_OUTPUTS)} to {out}")


def _known_noise(option: str | None) -> float | dict[str, float] | None:
    if option is None:
        return None
    try:
        if "=" not in option:
            return float(option)
        pairs = (item.rpartition("=") for item in option.split(","))
        return {name.strip(): float(sd) for name, _, sd in pairs}
    except ValueError:
        raise ModelError(f"--noise must be a number, or as x=0.5,y=2, not {option!r}") from None


def _follow(series: Series, fit: TrackFit, column: int, steps: int) -> tuple[Estimates, Check]:
    part, name = fit.parts[column], fit.model.column_names[column]
    data = fit.data.select((name,))
    smoothed, ahead = part.smooth(data), part.forecast(data, steps).observations
    has_noise = name not in fit.exact

    def deviations(variances: Floats) -> Floats:
        return np.sqrt(variances if has_noise else np.where(variances < np.inf, 0, np.inf))

    now = smoothed.means, deviations(smoothed.variances)
    coming = ahead.means[:, 0], deviations(ahead.variances[:, 0])
    errors = part.residuals(data)[:, 0] * has_noise
    readings = series.data.values[:, column]
    if name in fit.angles:
        readings = np.where(fit.outliers[:, column], readings, fit.data.values[:, column])
    return (
        Estimates(name, readings, *now, *coming),
        check_track(name, errors, data.offsets, series.row_numbers),
    )


def _with_band(means: Floats, sd: Floats, reach: float, circle: Circle | None) -> list[Floats]:
    """The mean, its sd, and the band's ends; gaps where nothing is known."""
    is_known, means = np.isfinite(sd), circle.wrap(means) if circle else means
    means, sd = np.where(is_known, means, np.nan), np.where(is_known, sd, np.nan)
    columns = [means, sd, means - reach * sd, means + reach * sd]
    least = max(np.nanmin(sd), 1e-9 * np.nanmax(abs(means))) if is_known.any() else 0
    decimals = _DIGITS - 1 - math.floor(math.log10(least)) if least > 1e-100 else None
    return columns if decimals is None else [own.round(max(decimals, 0)) + 0.0 for own in columns]


def _named(results: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """Columns `x` and `x_rate` would both have an `x_rate_sd`."""
    named: dict[str, Array] = {}
    for name, values in results:
        named[inputs.spare(name, named)] = values
    return named


def _track_table(
    series: Series, fit: TrackFit, columns: list[Estimates], reach: float
) -> pl.DataFrame:
    results: list[tuple[str, Array]] = []
    endings = ("estimate sd low high", "rate rate_sd", "acceleration acceleration_sd")
    for own, wild in zip(columns, fit.outliers.T, strict=True):
        for names, means, sd in zip(endings, own.means.T, own.deviations.T, strict=False):
            circle = fit.angles.get(own.name) if names == endings[0] else None
            pairs = zip(names.split(), _with_band(means, sd, reach, circle), strict=False)
            results += [(f"{own.name}_{ending}", values) for ending, values in pairs]
        results.append((f"{own.name}_outlier", wild))
    return inputs.beside_input(series, _named(results)).fill_nan(None)


def _forecast_table(
    keys: dict[str, pl.Series], fit: TrackFit, columns: list[Estimates], reach: float
) -> pl.DataFrame:
    results = _named(
        (f"{own.name}_{ending}", values)
        for own in columns
        for ending, values in zip(
            ("forecast", "sd", "low", "high"),
            _with_band(own.ahead, own.ahead_deviations, reach, fit.angles.get(own.name)),
            strict=True,
        )
    )
    named = {inputs.spare(name, results): values for name, values in keys.items()}
    return pl.DataFrame({**named, **results}).fill_nan(None)
