"""Hidden Markov models: exact inference, and EM from a given model."""
