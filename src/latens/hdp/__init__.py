"""The sticky hierarchical Dirichlet process HMM."""
