"""Factorial HMMs: independent chains whose contributions add up."""
