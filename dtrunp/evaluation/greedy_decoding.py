"""The greedy decisions that the F-measure takes from a distribution of tokens.

A plain argmax would be biased. One stop token competes with 128 pitches, and one 64th-note step
with many later ones, so these rules first compare the total probabilities of groups of tokens.
"""

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.grammar import Grammar, is_part_token, is_pitch_token
from ..tokenization.tokenizer import TICKS_PER_SIXTY_FOURTH

NO_ONSET = 0


@jit_helper
def select_greedy_token(grammar: Grammar, probabilities: Array, low: int, high: int) -> int:
    """Return the greedy choice among the legal token ids `range(low, high)`.

    It is the stop token only if that is more probable than all others together; an argmax would
    nearly always stop. Likewise, it is a part token only if those together are more probable than
    all pitches. Within the remaining group it is the argmax.
    """
    stop_token = grammar.stop_token
    if probabilities[stop_token] > 0.5:
        return stop_token

    # Pitch tokens come before the stop token, and part tokens after it.
    if is_pitch_token(grammar, low) and is_part_token(grammar, high - 1):
        part_minus_pitch_mass = 0.0
        for token_id in range(low, stop_token):
            part_minus_pitch_mass -= probabilities[token_id]
        for token_id in range(stop_token + 1, high):
            part_minus_pitch_mass += probabilities[token_id]
        if part_minus_pitch_mass > 0:
            low = stop_token + 1
        else:
            high = stop_token
    elif low == stop_token and high > stop_token + 1:  # only the stop token and parts are legal
        low = stop_token + 1

    best_token = low
    for token_id in range(low, high):
        if token_id != stop_token and probabilities[token_id] > probabilities[best_token]:
            best_token = token_id
    return best_token


@jit_helper(inline=True)
def _get_grid_phase(time: int) -> int:
    """Return the offset of tick `time` + 1 among the ticks that round to the same 64th note."""
    return (time + 1 + TICKS_PER_SIXTY_FOURTH // 2) % TICKS_PER_SIXTY_FOURTH


@jit_helper(inline=True)
def count_grid_steps(time: int, shift_ticks: int) -> int:
    """Return how many 64th notes the ticks from `time` + 1 to `time` + `shift_ticks` round to."""
    return (_get_grid_phase(time) + shift_ticks - 1) // TICKS_PER_SIXTY_FOURTH + 1


@jit_helper
def predict_onset(shift_probabilities: Array, time: int, grid_step: int) -> int:
    """Return the time shift in ticks if the model predicts an onset on a 64th note, or `NO_ONSET`.

    `shift_probabilities` is the model's distribution at tick `time`: shifts of 1 to 48 ticks, and
    then the extension. `grid_step` counts 64th notes from the one that tick `time` + 1 rounds to.

    An onset is predicted if that step is more probable than all later ones together, which is a
    hazard rate above 1/2. The shift is then the step's most probable one.
    """
    start = grid_step * TICKS_PER_SIXTY_FOURTH - _get_grid_phase(time)
    if start < 0:  # the step includes `time`: it is the last onset's, or an extension has passed it
        return NO_ONSET
    stop = min(start + TICKS_PER_SIXTY_FOURTH, TICKS_PER_QUARTER)

    best_index = start
    step_minus_later_mass = 0.0
    for index in range(start, stop):
        step_minus_later_mass += shift_probabilities[index]
        if shift_probabilities[index] > shift_probabilities[best_index]:
            best_index = index
    for index in range(stop, TICKS_PER_QUARTER + 1):
        step_minus_later_mass -= shift_probabilities[index]
    return best_index + 1 if step_minus_later_mass > 0 else NO_ONSET
