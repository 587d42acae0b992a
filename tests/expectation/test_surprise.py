"""The values that `surprise` gives each note, and what they must not depend on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dtrunp
from dtrunp.inference.network_predictor import NetworkPredictor
from dtrunp.music.quantise import quantise_piece
from dtrunp.network.devices import open_backend
from dtrunp.network.scoring import compute_total_loss
from dtrunp.tokenization import note_sequence
from dtrunp.tokenization.note_sequence import NoteSequence

from ..inference.helpers import compute_distributions, get_token_probabilities
from ..support.midi import (
    list_notes,
    make_melody,
    make_piece,
    make_random_melody,
    round_trip_midi,
    save_midi,
    scale_durations,
    shift_piece,
)
from .helpers import get_information_content, stack_metrics

# Rows of (onset, duration, pitch, track).
POLYPHONIC_NOTES = [
    (0, 1, 60, 1),
    (0, 2, 60, 2),  # doubles the first note
    (0, 1, 64, 1),
    (1.01, 1, 67, 1),  # off the grid
    (2, 1, 55, 1),
    (2, 1, 71, 1),
    (30, 1, 5, 1),  # an extreme pitch, after an interval in the geometric tail
]


def test_each_note_has_one_row_that_agrees_with_its_distribution(model_keywords, tmp_path):
    tempos = np.array([[0, 5e5], [2, 1e6]])  # 120 bpm, then 60 bpm from quarter 2
    path = save_midi(make_piece(POLYPHONIC_NOTES, tempos=tempos), tmp_path / "a.mid")
    (scored,) = dtrunp.surprise(path, distributions=True, next_note=True, **model_keywords).files
    columns = scored.columns
    assert columns["doubled"].tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert_allclose(columns["seconds"], [0, 0, 0, 0.505, 1, 1, 29], atol=1e-3)

    metrics = stack_metrics(scored)
    assert np.isfinite(metrics).all()
    assert_array_equal(metrics[:, 1], metrics[:, 0])  # a doubled note repeats the values

    distributions = scored.pitch_distributions
    assert_allclose(distributions.sum(axis=1), 1)
    assert_allclose(scored.next_pitch.sum(), 1)
    assert_allclose(distributions[np.arange(7), columns["pitch"]], columns["pitch_probability"])
    entropy = -(distributions * np.log2(distributions + 1e-300)).sum(axis=1)
    assert_allclose(entropy, columns["pitch_entropy"])
    assert distributions[2, :61].sum() == 0  # pitches ascend within a chord
    assert 8 < get_information_content(scored, "pitch")[-1] < 45
    assert 8 < get_information_content(scored, "onset")[-1] < 60


def test_means_count_doubled_notes_once_and_exclude_first_onset(corpus):
    result = dtrunp.surprise(make_piece(POLYPHONIC_NOTES), corpus=corpus, method="ppm")
    (scored,) = result.files
    pitch_bits = get_information_content(scored, "pitch")
    onset_bits = get_information_content(scored, "onset")
    assert scored.mean("pitch") == pytest.approx(np.delete(pitch_bits, 1).mean())
    assert scored.mean("onset") == pytest.approx(onset_bits[2:].mean())
    assert result.notes == len(POLYPHONIC_NOTES)


def test_values_ignore_later_notes_and_other_stimuli_and_next_matches_following_row(
    model_keywords, tmp_path
):
    notes = list_notes(make_random_melody(50, 20))
    next_onset = notes[10][0]
    variants = {
        "full": notes,
        "prefix": notes[:10],
        "diverging": [*notes[:10], (next_onset + 1 / 3, 1, 100)],
        "corpus-piece": list_notes(make_random_melody(0)),
    }
    paths = [
        save_midi(make_piece(variant), tmp_path / f"{name}.mid")
        for name, variant in variants.items()
    ]
    together = dtrunp.surprise(paths, next_note=True, distributions=True, **model_keywords)
    full, _, diverging, _ = together.files
    (prefix,) = dtrunp.surprise(paths[1], next_onset=next_onset, **model_keywords).files
    (full_alone,) = dtrunp.surprise(paths[0], **model_keywords).files

    expected = stack_metrics(full)
    assert_allclose(expected, stack_metrics(full_alone), rtol=1e-9)
    assert_allclose(stack_metrics(prefix), expected[:, :10], rtol=1e-5)
    assert_allclose(stack_metrics(diverging)[:, :10], expected[:, :10], rtol=1e-5)
    expected_entropy = full.columns["onset_entropy"][10]
    assert diverging.columns["onset_entropy"][10] == pytest.approx(expected_entropy)
    assert_allclose(prefix.next_pitch, full.pitch_distributions[10], rtol=1e-4, atol=1e-12)


def test_values_are_invariant_to_block_size(model_keywords, monkeypatch):
    chords = [
        (onset + 8 * repeat, duration, pitch)
        for repeat in range(4)
        for onset, duration, pitch, _ in POLYPHONIC_NOTES[:-1]
    ]
    melody = list_notes(make_random_melody(50))
    thirds = [(onset, duration, pitch + 4) for onset, duration, pitch in (melody[5], melody[8])]
    delayed_chords = [(onset + 20, duration, pitch) for onset, duration, pitch in chords]
    textures = (chords, melody, melody + thirds, melody[:7] + delayed_chords)
    pieces = [make_piece(notes) for notes in textures]
    keywords = model_keywords | {"next_note": True, "distributions": True}

    expected_files = dtrunp.surprise(pieces, **keywords).files
    monkeypatch.setattr(note_sequence, "NOTES_PER_BLOCK", 3)
    actual_files = dtrunp.surprise(pieces, **keywords).files
    for actual, expected in zip(actual_files, expected_files, strict=True):
        for name, values in expected.columns.items():
            assert_allclose(actual.columns[name], values, rtol=1e-4, atol=1e-9, err_msg=name)
        assert_allclose(actual.pitch_distributions, expected.pitch_distributions, atol=1e-5)
        assert_allclose(actual.next_pitch, expected.next_pitch, atol=1e-5)


def test_note_probabilities_account_for_network_loss(small_model):
    """Pitches and onsets cover every token except the durations and the final end token."""
    network = dtrunp.load_model(small_model).build_network(open_backend())
    tokenizer = network.architecture.tokenizer
    piece = make_piece([(0, 1, 60), (0, 1, 64), (2.5, 1, 62), (3, 1, 55), (3, 1, 59)])
    sequence = NoteSequence.from_score(quantise_piece(piece))
    (block,) = NetworkPredictor(network, None).score_sequence(sequence)
    note_nats = 0
    for target, distributions in block.items():
        note_nats -= np.log(distributions[np.arange(5), sequence.get_target_tokens(target)]).sum()

    tokens = tokenizer.encode(sequence.score)
    is_other_token = tokenizer.token_durations[tokens.token_ids] > 0
    is_other_token[-1] = True
    (token_distributions,) = compute_distributions(network, [tokens])
    token_probabilities = get_token_probabilities(token_distributions, tokens)
    other_nats = -np.log(token_probabilities[0, is_other_token]).sum()
    assert note_nats + other_nats == pytest.approx(compute_total_loss(network, [tokens]), rel=1e-5)


@pytest.mark.parametrize("model_type", ["saved", "shipped"])
def test_default_method_is_nearly_invariant_to_transposition(request, tmp_path, model_type):
    keywords = request.getfixturevalue("saved_model_keywords") if model_type == "saved" else {}
    melody = make_random_melody(77, 60)
    paths = [
        save_midi(shift_piece(melody, semitones), tmp_path / f"{semitones}.mid")
        for semitones in (0, 1, -5, 6)
    ]
    means = [scored.mean("pitch") for scored in dtrunp.surprise(paths, **keywords).files]
    assert np.ptp(means) < 0.2


def test_melody_durations_do_not_reveal_next_onset(model_keywords, tmp_path):
    opening = list_notes(make_random_melody(60, 12))[:-1]
    last_onset, last_duration, _ = opening[-1]
    onset = last_onset + last_duration
    paths = []
    for duration in (0.5, 2):
        notes = [*opening, (onset, duration, 60), (onset + duration, 1, 62)]
        paths.append(save_midi(make_piece(notes), tmp_path / f"{duration}.mid"))
    short, long = (scored.columns for scored in dtrunp.surprise(paths, **model_keywords).files)
    assert short["onset_entropy"][-1] == pytest.approx(long["onset_entropy"][-1])
    assert short["onset_probability"][-1] + long["onset_probability"][-1] <= 1


@pytest.mark.parametrize(
    ("chord", "scored_as"),
    [([64, 67], "melody"), ([48, 64, 67, 72], "melody, then chords from note 25")],
)
def test_later_chords_change_no_earlier_value(model_keywords, chord, scored_as):
    melody = list_notes(make_random_melody(70, 20))
    last_onset = melody[-1][0]
    ending = [(last_onset + delay, 2, pitch) for delay in (2, 4) for pitch in chord]
    pieces = [make_piece(melody), make_piece(melody + ending)]
    plain, extended = dtrunp.surprise(pieces, **model_keywords).files
    assert_allclose(stack_metrics(extended)[:, :20], stack_metrics(plain), rtol=1e-5)
    assert plain.scored_as == "melody"
    assert extended.scored_as == scored_as


def test_onset_entropy_is_independent_of_whether_note_forms_chord(model_keywords):
    melody = list_notes(make_random_melody(71, 12))
    last_onset = melody[-1][0]
    pieces = [make_piece([*melody, (last_onset + delay, 1, 90)]) for delay in (0, 1)]
    simultaneous, successive = dtrunp.surprise(pieces, **model_keywords).files
    expected_entropy = successive.columns["onset_entropy"][-1]
    assert simultaneous.columns["onset_entropy"][-1] == pytest.approx(expected_entropy)


@pytest.mark.parametrize("gate", [0.25, 0.5, 0.8])
def test_melody_values_are_invariant_to_articulation(model_keywords, gate):
    melody = make_random_melody(72, 20)
    pieces = [melody, scale_durations(melody, gate)]
    legato, detached = dtrunp.surprise(pieces, next_note=True, **model_keywords).files
    assert_allclose(stack_metrics(legato), stack_metrics(detached), rtol=1e-6)
    assert_allclose(legato.next_pitch, detached.next_pitch, rtol=1e-6)


@pytest.mark.parametrize("milliseconds", [300, 333, 350, 400, 490, 600, 700])
def test_pulse_in_milliseconds_is_treated_as_beat(milliseconds):
    pitches = [60, 62, 64, 65, 67, 65, 64, 62]
    pulse_quarters = milliseconds / 500  # at MIDI's default tempo
    pieces = [make_melody(pitches), make_melody(pitches, pulse_quarters)]
    in_quarters, in_milliseconds = dtrunp.surprise(pieces).files
    assert_allclose(stack_metrics(in_milliseconds), stack_metrics(in_quarters), rtol=1e-6)


@pytest.mark.parametrize("delay", [0.1, 1 / 3, -0.15])
def test_timing_deviant_changes_no_earlier_value_of_pulse_in_milliseconds(delay):
    notes = [(index * 0.666, 0.6, 60 + index % 5) for index in range(16)]
    onset, duration, pitch = notes[-1]
    deviant_notes = [*notes[:-1], (onset + delay, duration, pitch)]
    pieces = [round_trip_midi(make_piece(variant)) for variant in (notes, deviant_notes)]
    regular, deviant = dtrunp.surprise(pieces).files
    assert_allclose(stack_metrics(regular)[:, :15], stack_metrics(deviant)[:, :15], rtol=1e-6)


@pytest.mark.parametrize("method", ["joined", "idyom"])
def test_next_onset_continues_rhythm_unless_specified(method):
    dotted = make_piece([(onset, 0.25, 60) for onset in (0, 1.5, 2, 3.5, 4, 5.5)])
    assert dtrunp.surprise(dotted, method=method, next_note=True).files[0].next_onset == 6
    assert dtrunp.surprise(dotted, method=method, next_onset=8).files[0].next_onset == 8
    with pytest.raises(dtrunp.InputError, match="not after the last onset"):
        dtrunp.surprise(dotted, method=method, next_onset=5.5)


def test_files_are_in_natural_order(tmp_path):
    for name in ("s10", "s2", "s1", "t1"):
        save_midi(make_melody([60, 62]), tmp_path / f"{name}.mid")
    files = dtrunp.surprise(tmp_path, method="ppm").files
    assert [scored.path.stem for scored in files] == ["s1", "s2", "s10", "t1"]


@pytest.mark.parametrize(("corpus_name", "idyom_bits"), [("chorales", 2.35), ("nova", 2.47)])
def test_shipped_melody_model_has_lower_loss_than_idyom(data, corpus_name, idyom_bits):
    assert dtrunp.surprise(data("pearce-melodies") / corpus_name).bits_per_note() < idyom_bits


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"folds": 1}, "`folds` must be at least 2"),
        ({"folds": "some"}, "`folds` must be a number or 'all'"),
        ({"folds": [[0], [0]]}, "each index from 0 to 0 exactly once"),
        ({"model": "melody", "folds": 2}, "cannot be used with `corpus` or `folds`"),
        ({"model": "melody", "method": "ppm"}, "`method` ppm accepts only a `model` from"),
        ({"model": "melody", "by": "chord"}, "`by` chord accepts only a `model` from"),
        ({"save_model": "model.safetensors"}, "`save_model` needs `corpus`"),
        ({"corpus": []}, "`corpus` is an empty list"),
        ({"by": "chord", "method": "ppm"}, "supports only `method` joined"),
        ({"by": "chord", "next_note": True}, "cannot be combined with `by` chord"),
        ({"paths": []}, "no music to score"),
    ],
)
def test_invalid_arguments_are_rejected(keywords, message):
    with pytest.raises(dtrunp.InputError, match=message):
        dtrunp.surprise(**{"paths": make_melody([60, 62])} | keywords)
