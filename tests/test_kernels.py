"""How kernels are built: accuracy, caching, and running without the compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from models import random_data, random_model
from numpy.testing import assert_allclose

import latens
from latens import math_kernels, simd
from latens.emissions import kernels
from latens.hmm.kernels import sweep

ROOT = Path(__file__).parent.parent


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_exp():
    @numba.njit
    def exponentiate(x, out):
        for j in range(0, x.shape[1], 4):
            simd.store(out, 0, j, math_kernels.flushed_exp(simd.load(x, 0, j)))
            mantissa, power = math_kernels.split_exp(simd.load(x, 0, j))
            simd.store(out, 1, j, mantissa)
            simd.store(out, 2, j, power)

    x = np.append([0, -np.inf, -470, -1e300], -np.geomspace(1e-9, 450, 4000))
    out = np.empty((3, len(x)))
    exponentiate(x[None], out)
    assert out[0, :4].tolist() == [1, 0, 0, 0]
    assert (abs(out[0, 4:] / np.exp(x[4:]) - 1) < 2e-16 * (6 - x[4:])).all()
    assert np.isfinite(out[1]).all()
    assert_allclose(np.log(out[1]) + np.log(2) * out[2], x, rtol=1e-15, atol=1e-15)


def test_log():
    @numba.njit
    def take_logarithms(x):
        math_kernels.transform_all(math_kernels.Log(0), x, 0, len(x))

    x = np.concatenate([np.geomspace(1e-300, 1e300, 2000), np.linspace(0.5, 2, 2004)])
    found = x.reshape(-1, 4).copy()
    take_logarithms(found)
    assert_allclose(found.ravel(), np.log(x), rtol=1e-15)


def test_the_layout_of_the_data_compiles_nothing_new():
    model = random_model("diagonal", "dense", 3, rng := np.random.default_rng(0))
    y, _ = random_data(model, 100, rng)
    model.fit(y, max_iter=2)
    watched = (sweep.sweep, sweep.normalise, kernels.log_density, kernels.add_moments)
    before = [len(kernel.signatures) for kernel in watched]
    frozen = y.copy()
    frozen.setflags(write=False)
    for form in (
        frozen,
        y[::2],
        np.asfortranarray(y),
        y.astype(np.float32),
        latens.Sequences([y, y]),
    ):
        model.fit(form, max_iter=2).model.smooth(form)
    assert [len(kernel.signatures) for kernel in watched] == before


@pytest.mark.parametrize(
    "setting",
    [{"NUMBA_DISABLE_JIT": "1", "NUMBA_CPU_FEATURES": "+avx512f"}, {"NUMBA_CPU_NAME": "generic"}],
    ids=["uncompiled-with-wide-tiles", "without-vector-extensions"],
)
def test_inference_is_right_elsewhere(setting, tmp_path):
    chosen = "tiny and product or longer and whole-21-holes"
    arguments = ("-m", "pytest", "-W", "ignore", "tests/hmm/test_inference.py", "-k", chosen)
    assert "8 passed" in python(*arguments, NUMBA_CACHE_DIR=str(tmp_path), **setting)


def test_kalman_filters_are_right_uncompiled_and_with_wide_tiles():
    chosen = "k4 or k6 or too_wide"
    arguments = ("-m", "pytest", "-W", "ignore", "tests/kalman", "-k", chosen)
    assert "6 passed" in python(*arguments, NUMBA_DISABLE_JIT="1", NUMBA_CPU_FEATURES="+avx512f")


def test_the_cache_follows_every_source_and_is_optional(tmp_path):
    copy = shutil.copytree(
        ROOT / "src/latens", tmp_path / "latens", ignore=shutil.ignore_patterns("__pycache__")
    )
    script = (
        "import numpy as np; from latens.emissions.kernels import add_by_code as add;"
        "sums = np.ones((1, 4)); add(np.zeros(1, int), np.full((1, 4), 2.0), sums);"
        "print(sums[0, 0], sum(add.stats.cache_hits.values()))"
    )

    def run(**environment):
        return python("-B", "-c", script, cwd=tmp_path, NUMBA_CACHE_DIR="", **environment)

    assert [run(), run()] == ["3.0 0", "3.0 1"]
    (copy / "simd.py").write_text(
        (copy / "simd.py").read_text().replace('add, "fadd"', 'add, "fsub"')
    )
    assert run() == "-1.0 0"

    # Files stand where the cache folders would go, which stops even root.
    shutil.rmtree(copy / "emissions/__pycache__")
    (copy / "emissions/__pycache__").touch()
    blocked = str(copy / "py.typed")
    assert run(HOME=blocked, XDG_CACHE_HOME=blocked) == "-1.0 0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_after_a_fork():
    script = """
import os, numpy as np, latens as lt
model = lt.HMM([.5, .5], [[.9, .1], [.1, .9]], lt.Gaussian([0, 3], 1.0))
y = model.sample(400_000, rng=0).observations
expected = model.log_likelihood(y)
if os.fork() == 0:
    os._exit(model.log_likelihood(y) != expected)
print(os.wait()[1])
"""
    assert python("-c", script, LATENS_THREADS="2") == "0"


def test_importing_and_help_load_no_numba():
    script = (
        "import sys, atexit, latens, latens.cli; sys.argv[1:] = ['fit', '--help'];"
        "atexit.register(lambda: print({'numba', 'polars'} & sys.modules.keys()));"
        "latens.cli.main()"
    )
    assert python("-c", script).endswith("set()")
