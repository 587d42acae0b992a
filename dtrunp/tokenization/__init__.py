"""Scores as token sequences: tokenizers, their grammar, conditioning data and augmentation."""
