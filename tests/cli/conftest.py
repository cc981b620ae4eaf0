import io
import sys

import polars as pl
import pytest
from models import two_levels

from latens.cli import main


@pytest.fixture
def latens(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"t": range(200), "level": two_levels()[1]}).write_csv("data.csv")

    def run(*arguments, fails=False, piped=""):
        content = piped if isinstance(piped, bytes) else piped.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        monkeypatch.setattr(sys, "argv", ["latens", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        assert bool(ending.value.code) == fails, ending.value.code
        printed = capsys.readouterr().out
        return ending.value.code if fails else printed

    return run
