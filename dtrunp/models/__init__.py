"""Note predictors, the mixers that combine their distributions, and model files."""
