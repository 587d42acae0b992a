"""Metrics of a trained model on a corpus, and the encoder's context vectors."""
