"""What each state emits: one family a file."""

from latens.emissions.base import Emission
from latens.emissions.categorical import Categorical
from latens.emissions.gaussian import Gaussian
from latens.emissions.poisson import Poisson
from latens.emissions.product import Product

__all__ = ["Categorical", "Emission", "Gaussian", "Poisson", "Product"]
