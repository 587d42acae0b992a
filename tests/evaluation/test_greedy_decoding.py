"""The F-measure's greedy decisions, on small example distributions."""

import numpy as np
import pytest

from dtrunp.evaluation.greedy_decoding import NO_ONSET, predict_onset, select_greedy_token
from dtrunp.tokenization.tokenizer import get_tokenizer

EXTENSION = 49  # as a key of `probabilities_by_shift`
STOP = 128  # the part tokens follow


@pytest.mark.parametrize(
    ("probabilities_by_shift", "expected_shifts"),
    [
        ({12: 0.55, 24: 0.2, EXTENSION: 0.25}, [12]),  # 0.2 of the remaining 0.45 is too little
        ({12: 0.55, 24: 0.25, EXTENSION: 0.2}, [12, 24]),
        # Ticks 8 to 10 round to the same 64th note, and tick 7 to the one before.
        ({7: 0.05, 8: 0.3, 9: 0.2, 24: 0.2, EXTENSION: 0.25}, [8]),
    ],
)
def test_onset_is_predicted_where_the_hazard_rate_exceeds_one_half(
    probabilities_by_shift, expected_shifts
):
    probabilities = np.zeros(EXTENSION)
    for shift, probability in probabilities_by_shift.items():
        probabilities[shift - 1] = probability
    shifts = [predict_onset(probabilities, 0, grid_step) for grid_step in range(17)]
    assert [shift for shift in shifts if shift != NO_ONSET] == expected_shifts


@pytest.mark.parametrize(
    ("probabilities_by_token", "expected_token"),
    [
        ({60: 0.2, 64: 0.25, STOP: 0.55}, STOP),
        ({60: 0.25, 64: 0.3, STOP: 0.45}, 64),  # the argmax is the stop token
        ({60: 0.3, 64: 0.25, STOP: 0.05, STOP + 1: 0.4}, 60),  # the argmax is a part
        ({60: 0.4, STOP: 0.05, STOP + 1: 0.25, STOP + 2: 0.3}, STOP + 2),  # the argmax is a pitch
    ],
)
def test_greedy_token_is_the_argmax_within_the_highest_probability_group(
    probabilities_by_token, expected_token
):
    tokenizer = get_tokenizer("parts")
    probabilities = np.zeros(tokenizer.vocabulary_size)
    probabilities[list(probabilities_by_token)] = list(probabilities_by_token.values())
    assert select_greedy_token(tokenizer.grammar, probabilities, 50, STOP + 3) == expected_token
