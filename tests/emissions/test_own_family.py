import numpy as np
import pytest
from models import FAMILIES, RICHER, random_emission, sticky
from numpy.testing import assert_allclose
from scipy import stats

import latens as lt


class LogNormal(lt.Family):
    constraints = {"centres": "real", "widths": "positive"}  # noqa: RUF012

    def log_pdf(self, y):
        return stats.lognorm.logpdf(y[:, None], self.widths, scale=np.exp(self.centres))

    def sample(self, states, rng):
        return rng.lognormal(self.centres[states], self.widths[states])

    def sums(self, y, weights):
        return [np.log(y) ** power @ weights for power in range(3)]

    def estimate(self, name, sums):
        first, second = sums[1] / sums[0], sums[2] / sums[0]
        if name == "centres":
            return first
        return np.sqrt(second - 2 * self.centres * first + self.centres**2)


PARAMETERS = {"centres": [0.0, 2.0], "widths": [0.5, 0.8]}


def test_it_behaves_as_the_gaussian_does_on_logarithms(tmp_path):
    own, built_in = sticky(LogNormal(**PARAMETERS)), sticky(lt.Gaussian([0, 2], [0.25, 0.64]))
    y = own.sample(3000, rng=0).observations
    y[::7] = np.nan
    for frozen in ({}, {"centres": [0]}):
        found = own.fit(y, prior=0, max_iter=5, frozen=frozen).model
        expected = built_in.fit(
            np.log(y), prior=0, max_iter=5, frozen={"means": [0]} if frozen else ()
        ).model
        assert_allclose(found.emission.widths**2, expected.emission.variances)
    lt.save(found, tmp_path / "own.json")
    assert lt.load(tmp_path / "own.json", [LogNormal]).log_likelihood(y) == found.log_likelihood(y)
    assert_allclose(lt.Tracker(own).step(y[1]).probs, own.filter(y[1:2]).probs[0])
    fit = lt.fit_hmm(y, emission=LogNormal(centres=[5], widths=[5]))
    assert_allclose(fit.model.emission.centres, [0, 2], atol=0.1)
    assert (fit.intervals().errors["widths"] < 0.03).all()
    assert own.forecast(y, 2).probs.shape == (2, 2)
    with pytest.raises(lt.ModelError, match="LogNormal has no cdf"):
        own.residuals(y)


@pytest.mark.parametrize(
    "family", [f for f in FAMILIES + RICHER if "regression" not in f and f != "blend"]
)
def test_the_built_in_families_pass_the_check(family):
    assert lt.check_family(random_emission(family, 2, np.random.default_rng(0))) is None


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"log_pdf": lambda s, y: LogNormal.log_pdf(s, y) + 0.9}, "have a density of"),
        ({"log_pdf": lambda s, y: LogNormal.log_pdf(s, y) + np.log(2 * s.widths)}, "about widths"),
        ({"log_pdf": lambda s, y: LogNormal.log_pdf(s, y).T}, "gave shape"),
        ({"log_pdf": lambda s, y: LogNormal.log_pdf(s, y) * np.nan}, "gave nan"),
        ({"sample": lambda s, k, rng: LogNormal.sample(s, k, np.random.default_rng())}, "from rng"),
        ({"sums": lambda s, y, w: np.array(LogNormal.sums(s, y, w)) / len(y)}, "do not add up"),
        ({"estimate": lambda s, name, sums: LogNormal.estimate(s, name, sums) ** 2}, "M-step"),
        ({"estimate": lambda s, name, sums: getattr(s, name)}, "stop short"),
        ({"cdf": lambda s, x: np.full((len(x), 2), 0.5)}, "cdf disagrees"),
    ],
)
def test_the_check_names_the_fault(method, message):
    lt.check_family(LogNormal(**PARAMETERS))
    with pytest.raises(lt.ModelError, match=message):
        lt.check_family(type("Faulty", (LogNormal,), method)(**PARAMETERS))
