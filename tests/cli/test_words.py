import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from voices import speak, write

import latens as lt


def record(**files):
    rng = np.random.default_rng(0)
    for word, names in files.items():
        for name in names:
            write(Path(name), speak(word, rng))


def test_a_folder_for_each_word(latens):
    record(ai=["in/=yes/1.wav", "in/=yes/2.FLAC", "new/b.wav"], ou=["in/nö/1.wav", "new/a.flac"])
    Path("in/nö/._1.wav").write_text("a file manager's notes")
    Path("in/notes.txt").write_text("not audio")
    Path("in/nö/again").symlink_to("..")
    assert "3 recordings of 2 words" in latens("words", "train", "in")
    printed = latens("words", "recognize", "words.json", "new")
    table = pl.read_csv(io.StringIO(printed))
    assert table["file", "word"].rows() == [("new/a.flac", "nö"), ("new/b.wav", "'=yes")]
    assert table["confidence"].is_between(0.5, 1).all()
    latens("words", "recognize", "words.json", "new", "--out", "out/heard.csv")
    assert Path("out/heard.csv").read_text(encoding="utf-8") == printed
    for source in ("words.json", "new/b.wav"):
        command = ("words", "recognize", "words.json", "new", "--out", source)
        assert "would replace the input" in latens(*command, fails=True)


@pytest.mark.parametrize(
    ("first", "second", "options", "words"),
    [
        (["07_anna_0.wav", "07-2.wav", "07.wav"], ["12_bo_1.wav"], [], ("07", "12")),
        (["yes1.wav", "yes (2).wav", "yes-13.wav"], ["no go.wav"], [], ("no go", "yes")),
        (["anna/yes_1.wav"], ["bo/no_1.wav"], ["--labels", "prefix"], ("no", "yes")),
    ],
)
def test_words_from_prefixes(latens, first, second, options, words):
    record(ai=first, ou=second)
    latens("words", "train", *first, *second, "--out", "new/model.json", *options)
    assert lt.load("new/model.json").words == words


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "in/yes"], "at least two words"),
        (["train", "in"], "recordings both in"),
        (["train", "empty"], "no .wav or .flac"),
        (["train", "absent"], "absent: No such file"),
        (["train", "in/yes", "coin.json"], "coin.json is not WAV or FLAC"),
        (["train", "in/yes", "--out", "in/no_1.wav"], "names a recording"),
        (["recognize", "coin.json", "in"], "not a model of words"),
    ],
)
def test_refusals(latens, arguments, words):
    record(ai=["in/yes/yes_1.wav"], ou=["in/no_1.wav"])
    Path("empty").mkdir()
    lt.save(lt.HMM([1], [[1]], lt.Categorical([[1]])), "coin.json")
    options = ["--labels", "prefix"] if arguments[-1] == "coin.json" else []
    assert words in latens("words", *arguments, *options, fails=True)
    assert not Path("words.json").exists()


def test_help_is_light_and_speech_loads_on_use():
    script = (
        "import sys, latens, latens.cli\n"
        "latens.cli.app(['words', 'train', '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'numba', 'soundfile'} & set(sys.modules)\n"
        "assert latens.speech.fit_words\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
