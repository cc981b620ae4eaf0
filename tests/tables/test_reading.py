"""Files as people save them give what the clean file gives, or an error that names the cause."""

import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from latens import DataError
from latens.tables.reading import Dialect
from latens.tables.roles import Request, read_series

RNG = np.random.default_rng(0)
DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(40)]
FLOWS = RNG.normal(1500, 900, 40).round(2)
FLOWS[7] = np.nan
SKIES = RNG.choice(["sun", "rain"], 40).tolist()


def csv_text(separator=",", day="%Y-%m-%d", number=str, gap="", step=1):
    rows = [
        [when.strftime(day), gap if np.isnan(flow) else number(flow), sky]
        for when, flow, sky in zip(DAYS, FLOWS, SKIES, strict=True)
    ]
    return "".join(separator.join(row) + "\n" for row in [["date", "flow", "sky"], *rows[::step]])


def with_index(text, name):
    labels = [name, *(f"{n}," for n in range(40))]
    return "".join(a + b for a, b in zip(labels, text.splitlines(True), strict=True))


@pytest.fixture
def read(tmp_path):
    def read_text(text, request=None, **dialect):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_series(path, Dialect(**dialect), request or Request())

    return read_text


def assert_is_the_clean_file(series):
    assert (series.data.columns, series.time) == (("flow", "sky"), ["date"])
    assert_array_equal(series.data.values[:, 0].astype(float), FLOWS)
    assert series.data.values[:, 1].tolist() == SKIES


CLEAN = csv_text()
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "clean": CLEAN,
    "tabs": csv_text("\t"),
    "padded": csv_text(" , "),
    "decimal commas": csv_text(";", number=lambda x: str(x).replace(".", ",")),
    "thousands": csv_text(number=lambda x: f'"{x:,}"'),
    "currency": csv_text(number=lambda x: f"{x} €"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Flows, measured daily\n\n" + CLEAN,
    "padded title": "Flows,,\n,,\n" + CLEAN,
    "comments": f"# made by a logger\n{CLEAN}# the end\n",
    "units": f"{HEADER}\nday,m3/s,type\n{BODY}",
    "empty rows": CLEAN.replace("\n2021-01-05", "\n\n,,\n2021-01-05") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": with_index(CLEAN, ","),
    "index saved twice": with_index(CLEAN, "Unnamed: 0,"),
    "R row names": with_index(CLEAN, ""),
    "newest first": csv_text(step=-1),
    "shuffled": HEADER + "\n" + "\n".join(RNG.permutation(BODY.splitlines())),
    **{f"gap {gap}": csv_text(gap=gap) for gap in ("n/a", "NA", "NaN", "null", "-", "#DIV/0!")},
    **{
        f"dates {day}": csv_text(";", day, step=-1)
        for day in "%d/%m/%Y|%m/%d/%Y|%d.%m.%y|%d-%b-%Y|%B %d, %Y|%Y%m%d|%Y-%m-%dT%H:%M:%SZ".split(
            "|"
        )
    },
    "ctime": csv_text(day="%a %b %e %H:%M:%S %Y", step=-1),
    "dates with clocks": csv_text(day="%m/%d/%Y %I:%M %p", step=-1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(variant, read):
    assert_is_the_clean_file(read(VARIANTS[variant]))


def test_other_encodings_are_asked_for(read):
    with pytest.raises(DataError, match="--encoding"):
        read(CLEAN.encode("utf-16"))
    assert_is_the_clean_file(read(CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_typed_formats(suffix, tmp_path):
    path = tmp_path / f"data.{suffix}"
    write = pl.DataFrame.write_parquet if suffix == "parquet" else pl.DataFrame.write_excel
    frame = pl.DataFrame({"date": DAYS, "flow": FLOWS, "sky": SKIES}).fill_nan(None)
    write(frame, path)
    assert_is_the_clean_file(read_series(path, Dialect(), Request()))

    tiny = RNG.normal(size=9) * 1e-12
    write(pl.DataFrame({"y": tiny}), path)
    assert read_series(path, Dialect(), Request()).data.values[:, 0] == pytest.approx(
        tiny, 1e-14, 0
    )

    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="cannot read it"):
        read_series(path, Dialect(), Request())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1.5\n\n3\n\n", [1.5, np.nan, 3]),
        ('y\n""\n1.5\n""\n', [np.nan, 1.5, np.nan]),
        ("1.5\n2\n3\n", [1.5, 2, 3]),
        ("y\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("y\n1,5\n2,5\n3,25\n", [1.5, 2.5, 3.25]),
        ("A title\n\ny\n1.5\n2\n", [1.5, 2]),
        ("y\nNA\n2\n", [np.nan, 2]),
        ("1.5 7\n  2   9\n", [1.5, 7, 2, 9]),
        ("0,1\n1.5,7\n2,9\n", [1.5, 7, 2, 9]),
    ],
)
def test_narrow_and_bare_files(text, expected, read):
    assert_array_equal(read(text).data.values.ravel(), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows"),
        (csv_text(gap="broken"), "row 9, column 'flow': 'broken' is not a number"),
        (csv_text(gap="inf"), "row 9, column 'flow': 'inf' is infinite"),
        ("y\nabout 3\n4\n5\n", "row 2, column 'y': 'about 3'"),
        (CLEAN + "2021-03-01,1,5,sun\n", "row 42 has more than 3 cells"),
        (CLEAN + "2021-03-01,sun\n", "row 42 has 2 cells"),
        (CLEAN + '2021-03-01,1,"sun\n' + BODY, "line 42 has a stray quotation mark"),
        (CLEAN + "Total,5000,\n", "row 42, column 'date': 'Total'"),
        (HEADER + "\n" + "\n".join(RNG.permutation(2 * BODY.splitlines())), "--by"),
        (CLEAN + ",5000,\n", "row 42: it has no date"),
        ("5,231\n-0,104\n", "could be one number or two"),
        ("a;b\n1,234;5\n2,345;6\n", "1234 or 1.234; give --decimal"),
        ("date,y\n01/02/2020,1\n01/01/2020,3\n02/01/2020,5\n", "--date-format"),
        ("date\n2020-01-01\n2020-01-02\n", "no column looks like an observation"),
    ],
)
def test_faults_are_named(text, message, read):
    with pytest.raises(DataError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1,234;5\n2,345;6\n", decimal=",").data.values[0, 0] == 1.234
    assert read("5,25\n-0,5\n", decimal=",").data.values.tolist() == [[5.25], [-0.5]]
    assert_is_the_clean_file(read(csv_text(gap="-999.0"), missing=("-999",)))
    dates = "date,y\n01/02/2020,1\n01/01/2020,3\n02/01/2020,5\n"
    assert read(dates, date_format="%d/%m/%Y").data.values.ravel().tolist() == [3, 5, 1]
    assert read(CLEAN + BODY, Request(time=[])).data.n_steps == 80
    with pytest.raises(DataError, match="did you mean 'flow'"):
        read(CLEAN, Request(columns=["flwo"]))
    assert read(CLEAN, Request(columns=["Sky, FLOW"])).data.columns == ("sky", "flow")


def test_roles(read):
    frame = pl.DataFrame(
        {
            "n": range(60),
            "patient_id": [17, 4] * 30,
            "year": np.repeat(np.arange(1990, 2020), 2),
            "serial": [f"x{n * 7919}" for n in range(60)],
            "site": ["north"] * 60,
            "T": np.repeat(RNG.normal(size=10).round(1), 6),
            "count": RNG.poisson(3, 60),
        }
    )
    series = read(frame.write_csv())
    assert (series.by, series.time, series.data.columns) == (
        ["patient_id"],
        ["year"],
        ("T", "count"),
    )
    assert series.left_out == {"n": "row number", "serial": "identifier", "site": "constant"}
    assert series.data.values[:, 1].tolist() == [*frame["count"][::2], *frame["count"][1::2]]


def test_uneven_times_are_named(read):
    notes = " ".join(read("t,y\n1,5\n2,3\n2,4\n3,9\n4,1\n9,2\n10,7\n").notes)
    assert "t repeats in 1 row" in notes
    assert "furthest after 4" in notes


NOISE = RNG.normal(size=600).round(3)
STAMPS = pl.datetime_range(
    datetime.datetime(2020, 11, 20), datetime.datetime(2021, 9, 15, 12), "12h", eager=True
)
PARTS = {part: getattr(STAMPS.dt, part)() for part in ("year", "month", "day", "hour")}
SECONDS = RNG.uniform(58, 62, 600).cumsum()
CLOCKS = {
    "parts": dict(reversed(PARTS.items())),
    "month names": PARTS | {"month": STAMPS.dt.strftime("%b")},
    "day of year": PARTS | {"month": "x", "day": STAMPS.dt.ordinal_day()},
    "date and clock": {"Time": STAMPS.dt.strftime("%H:%M"), "Date": STAMPS.dt.date()},
    "weekday": {"when": STAMPS, "wd": STAMPS.dt.strftime("%a")},
    "unix": {"ts": (1.7e9 + SECONDS).astype(int)},
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), RNG.permutation(600)])
def test_time_in_many_forms(clock, order, read):
    series = read(pl.DataFrame({**CLOCKS[clock], "y": NOISE})[order].write_csv())
    assert series.data.values.tolist() == NOISE[:, None].tolist()


@pytest.mark.parametrize(
    "clock",
    [
        {"odometer": SECONDS},
        {"elapsed_s": SECONDS},
        {"time": np.append(np.arange(300), np.arange(300) + 0.37)},
        {"time": np.append(np.arange(300), np.arange(240, 540))},
        {"month": PARTS["month"], "day": PARTS["day"], "hour": PARTS["hour"]},
        {"clock": STAMPS.dt.strftime("%H:%M")},
    ],
)
def test_clocks_that_must_not_reorder_the_rows(clock, read):
    series = read(pl.DataFrame({**clock, "y": NOISE}).write_csv())
    assert series.data.values.tolist() == NOISE[:, None].tolist()


@pytest.mark.parametrize(
    ("columns", "by"),
    [
        ({"date": STAMPS.gather(np.arange(600) // 2), "ticker": ["A", "B"] * 300}, ["ticker"]),
        ({"mouse": np.repeat([104, 101, 102], 200)}, ["mouse"]),
        ({"date": STAMPS, "sensor_id": RNG.choice([4, 5], 600)}, ["sensor_id"]),
        ({"date": STAMPS, "event_id": RNG.choice([4624, 4625], 600)}, []),
        ({"date": STAMPS.gather(np.arange(600) // 2), "n": RNG.poisson(3, 600)}, []),
    ],
)
def test_labels_of_sequences(columns, by, read):
    series = read(pl.DataFrame({**columns, "y": NOISE}).write_csv())
    assert series.by == by
    assert set(series.data.columns) == {*columns, "y"} - {"date", *by}
