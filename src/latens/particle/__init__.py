"""Particle filters for models that users write in NumPy."""

from latens.particle.model import ParticleFilter
from latens.particle.protocol import ParticleModel
from latens.particle.resampling import resample

__all__ = ["ParticleFilter", "ParticleModel", "resample"]
