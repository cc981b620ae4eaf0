"""Learning from totals that are not exactly sums of independent, steady levels."""

import numpy as np
import pytest
from mixtures import f1, mixture

import latens as lt

pytestmark = pytest.mark.filterwarnings("ignore::latens.SamplingWarning")


def household(seed, n_minutes=4000):
    """Whether the two large loads are on, and a total that averages over each minute."""
    rng, n_ticks = np.random.default_rng(seed), 6 * n_minutes

    def load(n_uses, minutes, low, high):
        out = np.zeros(n_ticks)
        for at in rng.integers(n_ticks, size=n_uses):
            out[at : at + int(6 * minutes * rng.uniform(0.6, 1.4))] = rng.uniform(low, high)
        return out.reshape(-1, 6).mean(1)

    kettle, heater = load(16, 4, 2850, 3050), load(8, 16, 1900, 2050)
    rest = load(14, 3, 500, 1200) + load(30, 60, 20, 160) + 50 * (np.arange(n_minutes) % 55 < 25)
    total = 110 + kettle + heater + rest + rng.normal(0, 3, n_minutes)
    return np.column_stack([kettle > 1500, heater > 1000]).astype(int), total


@pytest.mark.parametrize("n_chains", [4, "auto"])
def test_large_loads_stay_whole_and_all_sources_add(n_chains):
    states, y = household(0)
    fit = lt.fit_factorial(y, n_chains, **{"sweeps": 8, "runs": 1} if n_chains == "auto" else {})
    levels = np.sort(np.array(fit.model.means)[:, 1])
    assert f1(states, fit.states, flips=False) > 0.85
    assert levels[0] > 0
    np.testing.assert_allclose(levels[-2:], [1975, 2950], rtol=0.1)
    assert "min_noise" in repr(fit)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y))
    if fit.draws is not None:
        assert fit.draws["noise"].min() > 0.9 * fit.model.noise[0]


def test_min_noise_is_obeyed():
    y = household(0, 1500)[1]
    assert lt.fit_factorial(y, 2, min_noise=500).model.noise[0] == pytest.approx(500**2)
    assert lt.fit_factorial(y, 2, min_noise=0).model.noise[0] < 250**2
    both = lt.fit_factorial(mixture(0, 2, 2, 500)[2] * [1, 10], 2, min_noise=[0, 8])
    np.testing.assert_allclose(np.sqrt(both.model.noise), [0.3, 8], rtol=0.15)


def test_sources_that_are_often_on_together_are_not_merged():
    rng, steps = np.random.default_rng(0), np.arange(2000)
    states = np.column_stack([steps % 100 < 40, (steps + 92) % 100 < 40]).astype(int)
    hum = np.convolve(rng.normal(0, 0.1, 2003), np.ones(4), "valid")
    fit = lt.fit_factorial(states @ [5.0, 3.0] + hum, 2)
    assert f1(states, fit.states, flips=False) > 0.99
    assert fit.model.noise[0] == pytest.approx(0.04, rel=0.2)


@pytest.mark.parametrize(("levels", "base"), [([7, -3.3, -1.2], 0), ([7, 3.3, 1.2], 1)])
def test_zero_tells_which_state_is_off(levels, base):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.random((150, 3)) < [0.3, 0.5, 0.85], 10, 0).astype(int)
    fit = lt.fit_factorial(base + states @ levels + rng.normal(0, 0.1, 1500))
    np.testing.assert_allclose(np.array(fit.model.means)[:, 1], levels, atol=0.05)
