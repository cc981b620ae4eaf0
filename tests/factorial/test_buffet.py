"""The sampler of the Markov Indian buffet process, and `n_chains="auto"`."""

import math

import numpy as np
import pytest
from mixtures import f1, mixture
from scipy.stats import invwishart

import latens as lt
from latens import mcmc
from latens.factorial import buffet
from latens.factorial.buffet_births import Births
from latens.factorial.learn_data import Signal

pytestmark = pytest.mark.filterwarnings("ignore::latens.SamplingWarning")

STEPS, OFFSETS, MOST = 9, np.array([0, 6, 9]), 5
REACH, SCATTER = np.array([0.5, 1.0]), np.array([3.0, 8.0])
WEIGHTS = 1 / np.arange(1, STEPS + 1)


def chain_from_prior(rng):
    """Given that it is ever on, a chain is first so at step t with weight 1 / (t + 1)."""
    first = rng.choice(STEPS, p=WEIGHTS / WEIGHTS.sum())
    on, off, path = rng.beta(1, first + 1), rng.random(), np.zeros(STEPS, np.int8)
    path[first] = 1
    for t in range(first + 1, STEPS):
        path[t] = rng.random() < (1 - off if path[t - 1] and t not in OFFSETS else on)
    return path, on, off


def z_scores(is_full, n, sampler=buffet.Buffet, rng=0):
    def from_prior(rng):
        n_chains = MOST + 1
        while n_chains > MOST:
            concentration = rng.gamma(buffet.CONCENTRATION_SHAPE) / buffet.CONCENTRATION_RATE
            n_chains = rng.poisson(concentration * WEIGHTS.sum())
        chains = [chain_from_prior(rng) for _ in range(n_chains)]
        noise = SCATTER / rng.chisquare(buffet.SPARE_DEGREES + 1, 2)
        if is_full:
            noise = invwishart.rvs(buffet.SPARE_DEGREES + 2, np.diag(SCATTER), random_state=rng)
        return {
            "paths": np.array([own[0] for own in chains], np.int8).reshape(-1, STEPS),
            "switch_on": np.array([own[1] for own in chains]),
            "switch_off": np.array([own[2] for own in chains]),
            "levels": rng.normal(size=(n_chains, 2)) * REACH,
            "offset": rng.normal(size=2) * REACH,
            "noise": noise,
            "concentration": concentration,
        }

    def simulate(state, rng):
        noise = state["noise"] if is_full else np.diag(state["noise"])
        y = state["offset"] + state["paths"].T @ state["levels"]
        y = y + rng.normal(size=y.shape) @ np.linalg.cholesky(noise).T
        y[2, 0] = y[4] = y[7, 1] = np.nan
        return y

    def step(state, y, rng):
        signal = Signal(y, OFFSETS, np.zeros(2), is_full)
        return sampler(signal, REACH, SCATTER, MOST, state).step(dict(state), rng, 1.0)

    def measure(state, y):
        noise = state["noise"] if is_full else np.diag(state["noise"])
        added = state["paths"].T @ state["levels"]
        misses = (y - added - state["offset"]) / np.sqrt(noise.diagonal())
        return {
            "chains": len(state["paths"]),
            "concentration": state["concentration"],
            "steps on": state["paths"].sum(),
            "switches": np.count_nonzero(np.diff(state["paths"])),
            "switch on": state["switch_on"].sum(),
            "switch off": state["switch_off"].sum(),
            "levels": abs(state["levels"]).sum(),
            "offset": abs(state["offset"]).sum(),
            "noise": np.log(noise.diagonal()).sum(),
            "correlation": noise[0, 1] ** 2 / noise.diagonal().prod(),
            "misses": np.nansum(misses**2),
            "pull": np.nansum(misses * np.tanh(added)),
        }

    return mcmc.geweke(from_prior, simulate, step, measure, n, rng)


@pytest.mark.parametrize("is_full", [False, True])
def test_the_sampler_passes_gewekes_test(is_full):
    scores = z_scores(is_full, 1000)
    assert max(map(abs, scores.values())) < 4, scores


class NoChoiceOfVictim(buffet.Buffet):
    def _log_odds(self, state, chance):
        return math.log(state["concentration"])


class NoProposal(buffet.Buffet):
    def _births(self, state, temperature):
        births = Births(self.signal, self.reach, state["noise"], temperature)
        births._log_prior_over_proposal = lambda chain, mixture: 0.0
        return births


@pytest.mark.parametrize("broken", [NoChoiceOfVictim, NoProposal])
def test_gewekes_test_fails_without_a_term(broken):
    assert max(map(abs, z_scores(False, 400, broken).values())) > 4


@pytest.mark.parametrize("n_dims", [1, 6])
def test_the_number_of_sources_is_found(n_dims):
    _, states, y = mixture(
        3, 3, n_dims, 1200, noise=0.1, levels="ladder" if n_dims == 1 else "normal"
    )
    fit = lt.fit_factorial(y * 1000 + 5, "auto", runs=2, sweeps=40)
    posterior = fit.n_chains_posterior
    assert fit.n_chains == max(posterior, key=posterior.get) == 3
    assert sum(posterior.values()) == pytest.approx(1)
    assert f1(states, fit.states) > 0.98
    assert "posterior of the number of chains: 3" in repr(fit)
    # The draws are in the user's units.
    np.testing.assert_allclose(fit.draws.pooled("offset").mean(0), fit.model.offset, atol=100)
    np.testing.assert_allclose(fit.draws.pooled("noise").mean(0), fit.model.noise, rtol=0.1)


def test_births_find_a_source_that_the_start_lacks():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(400, 2))
    y[100:130] += 3
    nothing = lt.FactorialHMM([[1, 0]], [np.eye(2)], [np.zeros((2, 2))], 1.0)
    start = buffet.as_state(nothing, np.zeros((1, 400), bool))
    signal = Signal(y, np.array([0, 400]), np.full(2, 1e-6), False)
    draws = mcmc.run(buffet.sampler_for(signal, 10, start), runs=2, sweeps=100)
    assert len(start["paths"]) == 0
    for state in draws.states:
        added = state["paths"].T @ state["levels"]
        assert added[100:130].mean() - added[140:].mean() == pytest.approx(3, abs=0.5)


def test_noise_alone_has_no_sources():
    fit = lt.fit_factorial(np.random.default_rng(0).normal(size=(500, 3)), "auto", sweeps=60)
    assert fit.n_chains_posterior[0] > 0.5
    assert "No source" in repr(fit)
    assert not fit.states.any()


def test_a_checkpoint_resumes_exactly_and_only_on_its_own_data(tmp_path):
    y, file = mixture(0, 2, 3, 300)[2], tmp_path / "run.npz"
    options = {"runs": 2, "burn_in": 4}
    whole = lt.fit_factorial(y, "auto", sweeps=20, **options)
    lt.fit_factorial(y, "auto", sweeps=9, checkpoint=file, **options)
    resumed = lt.fit_factorial(y, "auto", sweeps=20, checkpoint=file, **options)
    for name in ("log_likelihood", "concentration", "offset", "n_chains"):
        np.testing.assert_array_equal(resumed.draws[name], whole.draws[name])
    with pytest.raises(lt.ModelError, match="differs in its data"):
        lt.fit_factorial(y[1:], "auto", sweeps=20, checkpoint=file, **options)


def test_threads_change_no_draw_and_the_limit_is_noted(monkeypatch):
    y, fits = mixture(1, 3, 4, 400)[2], []
    for threads in "12":
        monkeypatch.setenv("LATENS_THREADS", threads)
        fits.append(lt.fit_factorial(y, "auto", max_chains=2, sweeps=10))
    np.testing.assert_array_equal(*(fit.draws["log_likelihood"] for fit in fits))
    assert fits[0].n_chains == 2
    assert "limit of 2 chains" in repr(fits[0])
