"""Layers, parameter storage and the Adam optimizer. This package has no musical concepts."""
