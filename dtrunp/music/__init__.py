"""Pieces and scores, and their analysis: time, quantisation, swing, articulation, key, melody."""
