"""The compiled parts of the HDP-HMM."""
