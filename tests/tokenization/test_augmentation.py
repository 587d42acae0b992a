"""Data augmentation, and the texture classes that conditioning uses."""

import numpy as np
import pytest

from dtrunp.music.score import Score
from dtrunp.music.time import BAR_DTYPE
from dtrunp.tokenization.augmentation import Augmentation
from dtrunp.tokenization.conditioning import SILENT_DENSITY_CLASS, create_unconditioned_spans
from dtrunp.tokenization.texture import write_texture_classes
from dtrunp.tokenization.tokenizer import INVERTED_FLAG, REVERSED_FLAG, get_tokenizer

TOKENIZER = get_tokenizer("parts")
COMMON_TIME_BARS = np.array([(0, 192)], BAR_DTYPE)


def make_melody(pitches):
    """Return quarter notes in 4/4."""
    onsets = 48 * np.arange(len(pitches))
    return Score(onsets, np.full(len(pitches), 48), np.array(pitches), COMMON_TIME_BARS)


def sample_examples(augmentation, score, count=60):
    rng = np.random.default_rng(0)
    return [augmentation.sample_example(score, TOKENIZER, rng) for _ in range(count)]


def test_the_default_augmentation_leaves_the_tokens_unchanged():
    score = make_melody([60, 62, 67])
    for example in sample_examples(Augmentation(), score, count=5):
        assert example.token_ids.tolist() == TOKENIZER.encode(score).token_ids.tolist()


def test_transposition_covers_its_range_without_leaving_the_midi_range():
    examples = sample_examples(Augmentation(max_transposition=3), make_melody([120, 126]))
    assert {int(example.token_ids[0]) for example in examples} == {117, 118, 119, 120, 121}


def test_inverted_and_reversed_examples_are_flagged():
    expected_pitches = {
        0: [60, 62, 67],
        INVERTED_FLAG: [67, 65, 60],
        REVERSED_FLAG: [67, 62, 60],
        INVERTED_FLAG | REVERSED_FLAG: [60, 65, 67],
    }
    examples = sample_examples(Augmentation(distortion_probability=0.4), make_melody([60, 62, 67]))
    for example in examples:
        pitches = TOKENIZER.decode(example.token_ids).pitch.tolist()
        assert pitches == expected_pitches[example.augmentation_flags]
    assert {example.augmentation_flags for example in examples} == set(expected_pitches)
    assert {int(np.diff(example.step_times)[0]) for example in examples} == {24, 48, 96}


def test_an_excerpt_is_a_run_of_whole_bars():
    examples = sample_examples(Augmentation(excerpt_bar_count=4), make_melody([60] * 80))
    assert all(example.step_times[0] % 192 == 0 for example in examples)
    assert {example.note_count / 4 for example in examples} == {2, 3, 4, 5, 6}


@pytest.mark.parametrize(("chord", "chord_size_class"), [([60], 1), ([57, 60, 63], 4)])
def test_texture_classes_describe_each_part(chord, chord_size_class):
    onsets = (48 * np.arange(16)).repeat(len(chord))
    score = Score(onsets, np.full(len(onsets), 48), np.tile(chord, 16), COMMON_TIME_BARS)
    spans = create_unconditioned_spans([])
    write_texture_classes(spans, score, np.array([0, 16 * 48]))
    (span,) = spans
    assert span["registers"][:2].tolist() == [60, 0]
    assert span["densities"][:2].tolist() == [7, SILENT_DENSITY_CLASS]
    assert span["chord_sizes"][:2].tolist() == [chord_size_class, 0]
    assert span["harmonic_pace"] == 1  # the harmony never changes
