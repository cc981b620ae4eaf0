import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from models import STICKY
from numpy.testing import assert_allclose

import latens as lt

MODEL = lt.HMM([0.5, 0.5], STICKY, lt.Gaussian([0, 3], 1.0), columns=["y"])
Y = [0.5, None, 2.5, -1.25, 3.0]
STREAM = ("apply", "m.json", "--stream")


@pytest.fixture
def stream(latens):
    lt.save(MODEL, "m.json")

    def run(text, *options, fails=False):
        printed = latens(*STREAM, *options, piped=text, fails=fails)
        return printed if fails else pl.read_csv(io.StringIO(printed))

    return run


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y\n0.5\n\n2.5\n-1.25\n3\n\n", ""),
        ("0.5\nNA\n2.5\n-1.25\n3", ""),
        ('y\n0.5\n""\n2.5\n-1.25\n3\n', ""),
        ("y\n0,5\n-\n2,5\n\u22121,25\n3\n", ""),
        (
            '\ufefft, Y ,note\r\n1, 0.5,"a,\r\nb"\r\n2,,\r\n\r\n'
            '3,2.5,\r\n4,-1.25,5" pipe\r\n5,3e0,\r\n',
            "",
        ),
        ("# log\nMy sensor;\n;\nt;y\n;mm\n1;0,5\n2;n/a\n3;2,5\n# pause\n4;-1,25\n5;3\n", ""),
        ("t  y\n1  0.5\n2  nan\n3  2.5\n4 -1.25\n5  3\n", ""),
        ("t\tv\n1\t0.5\n2\t-999.0\n3\t2.5\n4\t-1.25\n5\t3\n", "--columns v --missing -999"),
        ("y\n0.5\n?\n2.5\n-1.25\n3\n".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_rows_as_people_write_them(stream, text, options):
    answers = stream(text, *options.split())
    assert_allclose(answers["p_1"], MODEL.filter(Y).probs[:, 1], atol=1e-6)
    assert_allclose(answers["surprise"], -MODEL.step_log_likelihoods(Y), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n1\noops\n", "row 3, column 'y': 'oops' is not a number"),
        ("t,y\n1,2\n2\n", "row 3 has 1 cells"),
        ("t,z\n1,2\n", "needs a header with ['y']"),
        ("z\n1\n", "needs a header with ['y']"),
        ("1,2\n", "needs a header with ['y']"),
        ("t;y\n1;1,234\n", "could be 1234 or 1.234"),
        ("y\n1\n1e200\n", "row 3: 1e+200 is infinite or beyond"),
        (b"y\n1\n\xff\n", "row 3 is not utf-8 text"),
    ],
)
def test_bad_rows_are_named(stream, text, message):
    assert message in stream(text, fails=True)


def test_interleaved_sequences_resume_after_a_bad_row(stream):
    y = MODEL.sample(20, rng=0).observations
    rows = [f"={'ab'[t % 2]},{value}\n" for t, value in enumerate(y)]
    options = ("--by", "id", "--lag", "2", "--state", "state.json")
    assert "row 13" in stream("".join(["id,y\n", *rows[:11], "=b,oops\n"]), *options, fails=True)
    rest = stream("".join(["id,y\n", *rows[11:]]), *options)
    assert rest["id"][-1] == "'=b"
    assert rest["lagged_p_0"][-1] == pytest.approx(MODEL.smooth(y[1::2]).probs[-3, 0], abs=1e-6)
    assert_allclose(rest["p_0"][::2], MODEL.filter(y[1::2]).probs[5:, 0], atol=1e-6)
    assert "these rows by 0" in stream("y\n1\n", *options[2:], fails=True)
    assert "saved with --lag 2" in stream("", "--state", "state.json", fails=True)
    lt.save(MODEL.fit(y).model, "m.json")
    assert "another model" in stream("", *options, fails=True)
    before = Path("data.csv").read_bytes()
    assert "not a model file" in stream("", "--state", "data.csv", fails=True)
    assert Path("data.csv").read_bytes() == before


def test_the_gaps_of_the_fit_are_remembered(latens):
    Path("gappy.csv").write_text(Path("data.csv").read_text() + "200,-999\n")
    latens("fit", "gappy.csv", "--out", "out", "--missing", "-999")
    for options in (["--stream"], ["--mode", "filter"]):
        assert latens("apply", "out/model.json", "gappy.csv", *options).endswith(",0.0\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_each_row_is_answered_at_once_and_termination_keeps_the_place(stream):
    command = [sys.executable, "-m", "latens", *STREAM, "--state", "state.json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        for line, answer in (("y", "y,state"), ("0.1", "0.1,0,"), ("4", "4,1,")):
            print(line, file=child.stdin, flush=True)
            assert child.stdout.readline().startswith(answer)
        child.terminate()
        assert child.wait() == 128 + signal.SIGTERM
    assert np.allclose(lt.load("state.json").step(2).probs, MODEL.filter([0.1, 4, 2]).probs[-1])
