"""Melody recall, song identification and the search for copied passages.

The public functions are `recall`, `memorize`, `complete` and `originality`, each in the module of
that name. `melodies`, `song_identification` and `passage_matching` support them.
"""
