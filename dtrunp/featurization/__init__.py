"""The networks' input features, and the schema that gives every feature column a name.

`blocks.py` declares the columns. `encoder_inputs.py` and `decoder_inputs.py` write them, with the
help of `feature_state.py`, which tracks parts, lookback predictors and fixed notes.
"""
