"""What each state emits: one family a file."""

from latens.emissions.autoregressive import Autoregressive
from latens.emissions.base import Emission
from latens.emissions.binomial import Bernoulli, Binomial
from latens.emissions.categorical import Categorical
from latens.emissions.checker import check_family
from latens.emissions.family import Family
from latens.emissions.gamma import Gamma
from latens.emissions.gaussian import Gaussian
from latens.emissions.generalised import BernoulliRegression, PoissonRegression
from latens.emissions.mixture import GaussianMixture
from latens.emissions.multinomial import Multinomial
from latens.emissions.negative_binomial import NegativeBinomial
from latens.emissions.poisson import Poisson
from latens.emissions.product import Product
from latens.emissions.regression import GaussianRegression
from latens.emissions.student import StudentT
from latens.emissions.von_mises import VonMises

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "BernoulliRegression",
    "Binomial",
    "Categorical",
    "Emission",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "GaussianRegression",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "PoissonRegression",
    "Product",
    "StudentT",
    "VonMises",
    "check_family",
]
