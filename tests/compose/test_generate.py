"""`generate`: its outputs, and the effect of each option."""

import json
from dataclasses import replace
from pathlib import Path

import mido
import numpy as np
import pytest

import dtrunp
from dtrunp.compose import candidate_search
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.reading import read_piece

from ..music.free_performance import simulate_free_performance
from ..report.decoding import estimate_pitch, find_rectangles, read_wav
from ..support.midi import (
    encode_event,
    encode_note,
    encode_smf,
    list_notes,
    make_piece,
    make_random_melody,
    save_midi,
    shift_piece,
)
from .helpers import (
    BASS_TRACK,
    CONDITIONING_ERROR,
    KEYS_TRACK,
    KICK,
    LEAD_TRACK,
    PEDAL_TRACK,
    SNARE,
    SUSTAIN_CONTROLLER,
    count_messages,
    encode_sustain,
    encode_time_signature,
    generate_notes,
    get_note_ends,
    make_band_midi,
    read_midi_tracks,
    select_sounding_notes,
)

WALTZ_PITCHES = [67, 71, 74] * 2
WALTZ_SECONDS_PER_QUARTER = 0.589824


def count_max_simultaneous_notes(notes):
    return max(len(select_sounding_notes(notes, onset + 1e-6)) for onset in notes["onset"])


def list_ngrams(pitches, length):
    return [tuple(pitches[index : index + length]) for index in range(len(pitches) - length + 1)]


def list_time_signatures(piece):
    return [(metre.beats, metre.unit) for metre in piece.metres]


def continue_waltz(cli, *output_options):
    """Write two bars of 3/4 for organ to in.mid, and continue them for four bars."""
    set_tempo = encode_event(0, 0xFF, 0x51, 3, 9, 0, 0)
    key_signature = encode_event(0, 0xFF, 0x59, 2, 1, 0)
    conductor = encode_time_signature(3, 4) + set_tempo + key_signature
    select_organ = encode_event(0, 0xC0, 19)
    latin_1_lyric = encode_event(0, 0xFF, 5, 2, 0xE9, 65)
    notes = b"".join(map(encode_note, WALTZ_PITCHES))
    melody = select_organ + encode_sustain(127) + latin_1_lyric + notes
    Path("in.mid").write_bytes(encode_smf(conductor, melody, encode_note(KICK, channel=9)))
    return cli("generate", "--primer", "in.mid", "--bars", 4, "--seed", 0, *output_options)


def test_primer_events_are_kept_and_its_part_continues_in_the_same_track(cli):
    assert "shipped model" in continue_waltz(cli, "-o", "out.mid").stderr
    input_tracks = mido.MidiFile("in.mid").tracks
    output_tracks = mido.MidiFile("out.mid").tracks
    for input_track, output_track in zip(input_tracks, output_tracks, strict=True):
        assert set(count_messages(input_track)) <= set(count_messages(output_track))

    conductor, melody, _ = output_tracks
    markers = [(message.text, message.time) for message in conductor if message.type == "marker"]
    assert markers == [("dtrunp continuation", 6 * 480)]
    pedal_values = [message.value for message in melody if message.type == "control_change"]
    assert pedal_values[:3] == [127, 127, 0]

    piece = read_piece(Path("out.mid"))
    assert not piece.warnings
    continuation = replace(piece, notes=piece.notes[len(WALTZ_PITCHES) :])
    assert [(part.label, part.program) for part in continuation.parts()] == [("1:1", 19)]
    assert continuation.notes["onset"].min() == 6
    assert 15 < continuation.end <= 18
    assert set(continuation.notes["velocity"]) == {80}

    pretty_midi = pytest.importorskip("pretty_midi")
    instruments = pretty_midi.PrettyMIDI("out.mid").instruments
    note_count = sum(len(instrument.notes) for instrument in instruments)
    assert note_count == len(piece.notes) + len(piece.drums)


def test_audio_and_piano_roll_contain_the_notes_of_the_midi_file(cli):
    continue_waltz(cli, "-o", "out.mid", "-o", "out.wav", "-o", "out.png")
    piece = read_piece(Path("out.mid"))

    samples, sample_rate = read_wav("out.wav")
    assert len(samples) / sample_rate == pytest.approx(
        piece.end * WALTZ_SECONDS_PER_QUARTER, abs=0.5
    )
    for onset, duration, pitch in list_notes(piece):
        if duration >= 0.5:
            start = onset * WALTZ_SECONDS_PER_QUARTER
            assert estimate_pitch(samples, sample_rate, start + 0.1, start + 0.25) == pitch

    # The new notes are drawn in the first part's full colour, and the primer's are paler.
    new_notes = piece.notes[len(WALTZ_PITCHES) :]
    rectangles = find_rectangles("out.png", "#1f77b4")
    drawn_levels = {rectangle.y for rectangle in rectangles}
    assert len(drawn_levels) == len(set(new_notes["pitch"]))
    primer_rectangles = find_rectangles("out.png", "#1f77b4", opacity=0.4)
    assert len({rectangle.y for rectangle in primer_rectangles}) == len(set(WALTZ_PITCHES))
    assert primer_rectangles[-1].left < rectangles[0].left


def test_same_seed_repeats_distinct_takes_and_files_are_not_overwritten(cli, small_model):
    command = ("generate", small_model, "--count", 3, "-o", "a.mid")
    paths = json.loads(cli(*command, "--bars", 2, "--seed", 5, "--json").stdout)["files"]
    assert paths == ["a-1.mid", "a-2.mid", "a-3.mid"]
    first_contents = [Path(path).read_bytes() for path in paths]
    assert len(set(first_contents)) == 3

    assert "exists" in cli(*command, status=1).stderr
    cli(*command, "--bars", 2, "--seed", 5, "--force")
    assert [Path(path).read_bytes() for path in paths] == first_contents


@pytest.mark.parametrize("voices", [1, 2])
def test_notes_respect_pitch_range_and_voice_limit(examples, voices):
    notes = generate_notes(
        primer=examples / "phrase.mid", voices=voices, pitch_range=(55, 72), temperature=1.3
    )
    assert 55 <= notes["pitch"].min() <= notes["pitch"].max() <= 72
    assert 1 <= count_max_simultaneous_notes(notes) <= voices


def test_median_pitch_is_below_the_upper_bound_when_primer_is_above_pitch_range(examples):
    result = dtrunp.generate(
        primer=examples / "phrase.mid", voices=1, pitch_range=(28, 55), count=8, seed=1
    )
    pitches = np.concatenate([take.new_notes["pitch"] for take in result.takes])
    assert np.median(pitches) <= 52


def test_minimal_top_p_makes_the_result_independent_of_the_seed(examples):
    first = generate_notes(primer=examples / "phrase.mid", top_p=0.001, seed=1)
    second = generate_notes(primer=examples / "phrase.mid", top_p=0.001, seed=2)
    assert first.tolist() == second.tolist()


def test_memory_weight_increases_repetition_of_the_primer(tmp_path):
    primer = save_midi(make_random_melody(3, 24), tmp_path / "primer.mid")
    primer_trigrams = set(list_ngrams(read_piece(primer).notes["pitch"].tolist(), 3))

    def measure_repeated_fraction(memory):
        result = dtrunp.generate(
            primer=primer, memory=memory, candidates=1, count=8, bars=8, seed=0
        )
        is_repeated = [
            trigram in primer_trigrams
            for take in result.takes
            for trigram in list_ngrams(take.new_notes["pitch"].tolist(), 3)
        ]
        return np.mean(is_repeated)

    assert measure_repeated_fraction(1.5) > measure_repeated_fraction(0) + 0.05


def test_short_term_model_counts_only_the_end_of_a_long_primer(tmp_path, monkeypatch):
    monkeypatch.setattr(candidate_search, "_MAX_HISTORY_TOKENS_PER_TAKE", 400)
    melody = make_random_melody(0, 2000)
    primer = save_midi(melody, tmp_path / "primer.mid")
    result = dtrunp.generate(primer=primer, memory=2, count=8, candidates=1, seed=0)

    generated_ngrams = set()
    for take in result.takes:
        generated_ngrams.update(list_ngrams(take.new_notes["pitch"].tolist(), 6))
    pitches = melody.notes["pitch"].tolist()
    copied_from_start = generated_ngrams.intersection(list_ngrams(pitches[:100], 6))
    copied_from_end = generated_ngrams.intersection(list_ngrams(pitches[-100:], 6))
    assert len(copied_from_end) > 5 * len(copied_from_start) + 5


def test_take_without_its_primer_has_the_same_notes_from_time_zero(tmp_path):
    primer = save_midi(build_demo_pieces()["Amazing Grace"], tmp_path / "primer.mid")
    (with_primer,) = dtrunp.generate(primer=primer, bars=2, seed=0).takes
    (without_primer,) = dtrunp.generate(primer=primer, bars=2, seed=0, keep_primer=False).takes
    assert with_primer.start == 46  # a pickup and 15 bars of 3/4
    assert with_primer.piece.end <= 52

    new_notes = make_piece(with_primer.new_notes[["onset", "length", "pitch"]].tolist())
    assert list_notes(without_primer.piece) == list_notes(shift_piece(new_notes, quarters=-46))
    assert list_time_signatures(without_primer.piece) == [(3, 4)]


def test_primer_played_without_a_click_continues_at_the_played_tempo(tmp_path):
    seconds_per_beat = 0.7
    song = build_demo_pieces()["Twinkle, Twinkle, Little Star"]
    performance = simulate_free_performance(song, np.random.default_rng(0), seconds_per_beat)
    primer = save_midi(performance, tmp_path / "primer.mid")
    result = dtrunp.generate(primer=primer, bars=4, seed=0)
    assert any("without a click" in notice for notice in result.notices)

    (take,) = result.takes
    assert -0.2 < take.start - read_piece(primer).end < 1.5
    onset_seconds = 0.5 * np.unique(take.new_notes["onset"])  # the file's nominal tempo is 120
    assert np.median(np.diff(onset_seconds)) == pytest.approx(seconds_per_beat, rel=0.55)


def test_vector_from_features_conditions_generation(small_model, examples, tmp_path):
    phrase = examples / "phrase.mid"
    vectors = dtrunp.features(small_model, phrase)
    assert vectors.shape == (len(np.unique(read_piece(phrase).notes["onset"])), 18)

    np.save(tmp_path / "vector.npy", vectors[0])
    np.savetxt(tmp_path / "negated.txt", -vectors[0])
    without_vector = generate_notes(model=small_model).tolist()
    with_vector = generate_notes(model=small_model, vector=tmp_path / "vector.npy").tolist()
    with_negated = generate_notes(model=small_model, vector=tmp_path / "negated.txt").tolist()
    assert with_negated not in (without_vector, with_vector)

    with pytest.raises(dtrunp.InputError, match=r"18 numbers.*got 3 numbers"):
        generate_notes(model=small_model, vector=np.zeros(3))
    with pytest.raises(dtrunp.InputError, match=r"between -1 and 1.*got the value 2"):
        generate_notes(model=small_model, vector=np.full(18, 2))


@pytest.mark.parametrize("file_template", ["{}", "[{}]\r\n", "\ufeff# a vector\n{}\n", None])
def test_vector_may_be_comma_separated_in_a_file_or_a_string(small_model, tmp_path, file_template):
    values = np.linspace(-1, 1, 18)
    vector = ", ".join(map(str, values))
    if file_template:
        path = tmp_path / "vector.csv"
        path.write_text(file_template.format(vector), "utf-8")
        vector = path
    expected = generate_notes(model=small_model, vector=values, bars=1)
    assert generate_notes(model=small_model, vector=vector, bars=1).tolist() == expected.tolist()


@pytest.mark.parametrize("primer_flag", ["--keep-primer", "--no-primer"])
def test_continuation_has_the_selected_instrument_and_the_next_metre(cli, primer_flag):
    # The change to 3/4 comes after the last note.
    conductor = encode_time_signature(4, 4) + encode_time_signature(3, 4, delta_ticks=3840)
    flute = encode_event(0, 0xC0, 73) + encode_note(72) * 2
    bass = encode_event(0, 0xC1, 32) + encode_note(40, channel=1) * 6
    Path("in.mid").write_bytes(encode_smf(conductor, flute, bass))
    cli("generate", "--primer", "in.mid", "--track", 1, "--bars", 4, primer_flag, "-o", "out.mid")

    piece = read_piece(Path("out.mid"))
    assert {part.program for part in piece.parts() if part.note_count > 6} == {73}
    assert list_time_signatures(piece)[-1] == (3, 4)


@pytest.mark.parametrize(("keep_primer", "start"), [(True, 32), (False, 0)])
def test_band_continues_with_its_parts_articulation_drums_and_pedal(keep_primer, start):
    (take,) = dtrunp.generate(
        primer=make_band_midi(), bars=8, seed=0, keep_primer=keep_primer
    ).takes
    piece = dtrunp.read(take)
    instruments = [(part.name, part.program) for part in piece.parts()]
    assert instruments == [("Bass", 33), ("Keys", 4), ("Lead", 65)]

    new_notes = piece.notes[piece.notes["onset"] >= start]
    bass = new_notes[new_notes["track"] == BASS_TRACK]
    keys = new_notes[new_notes["track"] == KEYS_TRACK]
    lead = new_notes[new_notes["track"] == LEAD_TRACK]
    for part_notes in bass, keys, lead:
        assert len(np.unique(part_notes["onset"] // 4)) >= 7  # bars in which the part plays
    assert bass["pitch"].max() < 60 < lead["pitch"].min()
    assert len(keys) > 2 * len(set(keys["onset"]))
    assert np.median(bass["length"]) == pytest.approx(0.8, abs=0.01)
    is_downbeat = lead["onset"] % 4 == 0
    assert np.median(lead["velocity"][is_downbeat]) == 110
    assert np.median(lead["velocity"][~is_downbeat]) == 70

    new_drums = piece.drums[piece.drums["onset"] >= start]
    expected_drums = [(start + beat, (KICK, SNARE)[beat % 2]) for beat in range(32)]
    assert new_drums[["onset", "pitch"]].tolist() == expected_drums

    pedal_track = read_midi_tracks(take)[PEDAL_TRACK]
    pedal_values = [message.value for message in pedal_track if message.is_cc(SUSTAIN_CONTROLLER)]
    bar_count = start // 4 + 8
    assert pedal_values == [127, 0] * bar_count


def test_takes_are_distinct_and_invariant_to_thread_count():
    def generate_midi(threads):
        result = dtrunp.generate(primer=make_band_midi(), bars=2, count=3, seed=1, threads=threads)
        return [take.midi_bytes() for take in result.takes]

    single_threaded = generate_midi(1)
    assert generate_midi(None) == single_threaded
    assert len(set(single_threaded)) == 3


def test_model_without_parts_assigns_notes_to_the_primers_tracks_by_pitch():
    notes = generate_notes(model="piano", primer=make_band_midi())
    assert set(notes["track"]) == {BASS_TRACK, KEYS_TRACK, LEAD_TRACK}
    bass_pitches = notes["pitch"][notes["track"] == BASS_TRACK]
    lead_pitches = notes["pitch"][notes["track"] == LEAD_TRACK]
    assert bass_pitches.max() < lead_pitches.min()


@pytest.mark.parametrize(
    ("key", "scale"), [("Eb", {3, 5, 7, 8, 10, 0, 2}), ("f#m", {6, 8, 9, 11, 1, 2, 4, 5})]
)
def test_key_restricts_pitch_classes_to_its_scale(key, scale):
    notes = generate_notes(primer=make_band_midi(), key=key, temperature=1.5)
    pitch_classes = set(notes["pitch"] % 12)
    assert pitch_classes <= scale
    assert len(pitch_classes) >= 5


def test_cadence_is_the_tonic_chord_on_the_last_bar_line():
    (take,) = dtrunp.generate(primer=make_band_midi(), bars=4, ending="cadence", seed=0).takes
    last_bar_start = 44
    chord = take.new_notes[get_note_ends(take.new_notes) > last_bar_start]
    assert set(chord["onset"]) == {last_bar_start}
    assert set(chord["pitch"] % 12) == {0, 4, 7}
    assert chord["pitch"].min() % 12 == chord["pitch"].max() % 12 == 0
    assert take.piece.drums["onset"].max() == last_bar_start


def test_loop_ends_where_the_primers_pickup_would_start():
    primer = build_demo_pieces()["Amazing Grace"]
    (take,) = dtrunp.generate(primer=primer, bars=4, ending="loop", seed=0).takes
    assert take.piece.end <= take.piece.end_marker == 46 + 4 * 3 - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "piano", "ending": "cadence"}, CONDITIONING_ERROR),
        ({"ending": "loop"}, "needs a `primer`"),
        ({"key": "H"}, "'H'.*F#m"),
        ({"key": "C", "pitch_range": (61, 61)}, "61-61 contains no note of `key` C"),
        ({"exact": True, "temperature": 2}, "`exact` cannot be combined with `temperature`"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(dtrunp.InputError, match=message):
        generate_notes(**options)
