"""The probability, information content and entropy of each note or chord.

A *stimulus* is a piece that is scored, and the *corpus* is the music that a model is trained on.

- `surprise`: the public function, which validates its arguments and runs the other modules.
- `stimulus`: a stimulus, and the onset of the note that would follow it.
- `note_selection`: which of a file's notes are scored.
- `predictor_factory`: how each method tokenizes, trains and predicts.
- `folds`: the training data of each model, which excludes the stimuli that it scores.
- `corpus_model_checks`: saving a corpus model, and checking that a saved one can be used.
- `scorer`: scoring stimuli with trained, saved or shipped models.
- `note_statistics`: one stimulus's output columns, from the predicted distributions.
- `interpretation`: how a stimulus as it was scored differs from its file.
- `provenance`: the record of how a result was computed.
"""
