"""Collections of pieces: sources, named data sets, splits, downloads and the parse cache."""
