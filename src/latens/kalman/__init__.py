"""Gaussian beliefs: linear models, sigma points and switching models."""
