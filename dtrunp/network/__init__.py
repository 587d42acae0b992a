"""The encoder-decoder, written once for every backend, with its batches; and the chord network."""
