"""`n_chains="auto"`: the posterior of the number of chains, and a model to stand for it."""

from typing import Any

import numpy as np

from latens import mcmc
from latens.factorial import buffet
from latens.factorial.learn_data import Units
from latens.factorial.learn_em import Climb
from latens.factorial.learn_moves import Moves
from latens.factorial.learn_order import arranged
from latens.factorial.learn_search import chain_price, worths

_FEWEST_SWEEPS, _MOST_SWEEPS = 12, 120
_BUDGET = 3e6
"""Steps times chains times sweeps, in one run."""


class _InUnits(mcmc.Sampler):
    """Records the draws in the user's units."""

    def __init__(self, sampler: buffet.Buffet, units: Units) -> None:
        self._sampler, self._units, self._shift = sampler, units, units.shift
        self.monitored, self.identity = sampler.monitored, sampler.identity

    def init(self, rng: np.random.Generator) -> mcmc.State:
        return self._sampler.init(rng)

    def step(self, state: mcmc.State, rng: np.random.Generator, temperature: float) -> mcmc.State:
        return self._sampler.step(state, rng, temperature)

    def record(self, state: mcmc.State) -> dict[str, Any]:
        units = self._units
        return dict(self._sampler.record(state)) | {
            "levels": units.widened(state["levels"]),
            "offset": units.centres + units.widened(state["offset"]),
            "noise": units.widened_noise(state["noise"]),
            "log_likelihood": state["log_likelihood"] + self._shift,
        }


def infer(
    units: Units, found: Climb, most: int, moves: Moves, options: mcmc.Options
) -> tuple[Climb, mcmc.Draws]:
    """Sample from the search's fit on. A run's last state replaces that fit if BIC prefers it."""
    signal, price = found.signal, chain_price(found.signal)
    if found.model.n_chains == 1 and worths(found)[0] < price:
        # A model needs a chain, so where there is no source, it has one that is never on.
        idle = moves.along(0 * found.paths, found.parts()[0], most=2)
        found = idle if idle.score > found.score - price else found
    model, probs = arranged(found.model, found.expected.probs, found.model.n_states, units.zero)
    start = buffet.as_state(model, np.array([own.argmax(1) for own in probs]))
    if options.get("sweeps") is None and options.get("seconds") is None:
        sweeps = int(np.clip(_BUDGET / found.paths.size, _FEWEST_SWEEPS, _MOST_SWEEPS))
        burn_in = options.get("burn_in")
        burn_in = sweeps // 4 if burn_in is None else burn_in
        kept = (sweeps - sweeps // 4) * (options.get("thin") or 1)
        options = {**options, "burn_in": burn_in, "sweeps": burn_in + kept}
    draws = mcmc.run(_InUnits(buffet.sampler_for(signal, most, start), units), moves.rng, **options)

    def value(climb: Climb) -> float:
        return climb.score - price * climb.model.n_chains

    level = draws["log_likelihood"][:, -1] - units.shift
    state = draws.states[int(level.argmax())]
    if len(state["paths"]) > model.n_chains and not draws.interrupted:
        other = moves.along(state["paths"], found.parts()[0], most=10)
        found = max(found, other, key=value)
    return found, draws
