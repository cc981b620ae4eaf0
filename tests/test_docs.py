import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", "Number of states: 2."),
        ("docs/models.md", "patient"),
        ("docs/words.md", "['potato']"),
        ("docs/learning.md", "Poisson(3 states"),
        ("docs/emissions.md", "LogNormal(2 states"),
        ("docs/transitions.md", "SemiMarkov(2 states"),
        ("docs/knowledge.md", "('busy', 'idle')"),
        ("docs/streaming.md", "alarm at step 4, in state on"),
        ("docs/kalman.md", "[[0.8]] [10.]"),
        ("docs/nonlinear.md", "True\nburning at 50 s and at 105 s: False True"),
        ("docs/particles.md", "ParticleFilter(Volatility, 2000 particles)"),
        ("docs/monte-carlo-localisation.md", "found again: True"),
        ("docs/mcmc.md", "True [2. 6.]\nTrue"),
        ("docs/hdp.md", "5 5"),
        ("docs/factorial.md", "kettle within 10 W: True"),
        ("docs/sklearn.md", "{'n_components': 2}"),
        ("docs/robot.md", "[[3, 2], [3, 3], [3, 4]]"),
    ],
)
def test_the_examples_run(page, expected, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    exec("\n".join(blocks), {})
    assert expected in capsys.readouterr().out
