"""What the estimators with Gaussian emissions share: covariances, their floors and priors."""

import warnings
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Floats
from latens.emissions import Emission
from latens.errors import ModelError
from latens.hmm import em
from latens.learn import fit_hmm
from latens.parameters import Belief
from latens.sequences import Sequences
from latens.sklearn.arguments import COVARIANCE_KINDS, is_passed, spread_over
from latens.sklearn.base import BaseHMM, Values
from latens.sklearn.priors import Sums


class NormalHMM(BaseHMM):
    _centre = "m"

    @property
    def _is_correlated(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @property
    def _spread_name(self) -> str:
        return "covariances" if self._is_correlated else "variances"

    @property
    def _floor(self) -> float:
        return checks.non_negative("min_covar", self.min_covar) if is_passed(self.min_covar) else 0

    def _grid(self) -> tuple[int, ...]:
        """The axes that count Gaussians."""
        return (self.n_components,)

    def _check_options(self) -> None:
        super()._check_options()
        checks.one_of("covariance_type", self.covariance_type, tuple(COVARIANCE_KINDS))
        checks.non_negative("min_covar", self.min_covar)

    def _shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        grid, square = self._grid(), (n_features, n_features)
        spreads = {
            "spherical": grid,
            "diag": (*grid, n_features),
            "full": (*grid, *square),
            "tied": (*grid[:-1], *square),
        }
        return {"m": (*grid, n_features), "c": spreads[self.covariance_type]}

    def _compact(self, covariances: Floats) -> Floats:
        """A matrix for each Gaussian, without what the type of covariance repeats or fixes."""
        if self._is_correlated:
            return covariances[..., 0, :, :] if self.covariance_type == "tied" else covariances
        variances = covariances.diagonal(0, -2, -1)
        return variances[..., 0] if self.covariance_type == "spherical" else variances

    def _values_of(self, emission: Any) -> Values:
        if self._is_correlated:
            return {"m": emission.means, "c": self._compact(emission.covariances)}
        is_spherical = self.covariance_type == "spherical"
        return {
            "m": emission.means,
            "c": emission.variances[..., 0 if is_spherical else slice(None)],
        }

    def _starting_values(self, emission: Emission) -> Values:
        values = self._values_of(emission)
        return values | {"c": self._lifted(values["c"])}

    def _lifted(self, covars: Floats) -> Floats:
        return covars + self._floor * (np.eye(covars.shape[-1]) if self._is_correlated else 1)

    def _family(self, n_features: int) -> dict[str, Any]:
        return {"emission": "gaussian", "covariance": COVARIANCE_KINDS[self.covariance_type]}

    def _vague_values(self, data: Sequences) -> Values:
        kind = COVARIANCE_KINDS[self.covariance_type]
        overall: Any = fit_hmm(data, 1, "gaussian", covariance=kind).model.emission
        each = np.tile(overall.covariances[0], (*self._grid(), 1, 1))
        return {"c": self._lifted(self._compact(each))}

    def _emission_prior(self, emission: Emission, rows: Any, strength: float, known: Sums) -> Any:
        # The floors that scale with the data hold even where nothing draws a covariance up.
        spread = emission.prior(rows, em.PRIOR)
        known.floors = np.maximum(spread.floors, self._floor)
        if self.covariance_type == "spherical":
            known.floors[:] = known.floors.min()
        return spread._replace(strength=strength, floors=known.floors)

    def _means_belief(self, n_features: int, weights: Floats) -> dict[str, Belief]:
        centres = spread_over("means_prior", self.means_prior, (*self._grid(), n_features))
        if weights.any():
            return {"means": Belief(np.zeros(self.n_components, bool), weights, centres)}
        if centres.any():
            message = (
                "means_prior has no effect while means_weight is 0; to start there, set means_"
            )
            warnings.warn(message, stacklevel=4)
        return {}

    def _spread_belief(self, sums: Floats, counts: Floats) -> dict[str, Belief]:
        """`sums` is added to each Gaussian's squared deviations, and `counts` to their number."""
        if self._is_correlated:
            values = np.linalg.eigvalsh(sums)
            if not np.allclose(sums, sums.mT, atol=0) or values.min() < -1e-10 * values.max():
                raise ModelError("covars_prior must be symmetric, with no negative eigenvalue")
        if not (sums.any() or counts.any()):
            return {}
        return {self._spread_name: Belief(np.zeros(len(sums), bool), counts, sums)}
