"""Adding accompanying parts, or a melody, to a piece whose own notes are all kept."""

from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from ..arrays import Array, concatenate_ranges
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..errors import InputError
from ..files import PathLike
from ..formats.midi.new_tracks import NewPart
from ..models.model import Model
from ..music.ending import get_metre_at
from ..music.key import Key, parse_key
from ..music.piece import Piece, TrackSelector
from ..music.quantise import render_notes
from ..music.score import MAX_PARTS, Score, concatenate_scores
from ..music.time import TICKS_PER_QUARTER
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from ..tokenization.texture import classify_chord_size, classify_onset_density
from .cadence import ChordPart, choose_final_triad, estimate_final_key, voice_chord
from .candidate_search import generate_scores
from .input_file import InputFile, load_conditioned_inputs
from .options import HarmonizeKeywords, HarmonizeOptions
from .request import GenerationRequest, PartConstraints, create_empty_score, measure_texture
from .samples import GenerationResult, build_take, resolve_seed, trim_overlaps


class _Voice(NamedTuple):
    """A part that `harmonize` can add. Pitches are MIDI numbers."""

    track_name: str
    program: int  # General MIDI, from 0
    lowest_pitch: int
    mean_pitch: int
    highest_pitch: int
    onsets_per_beat: float
    notes_per_onset: float = 1.0
    velocity_ratio: float = 0.85  # relative to the input's notes at the same time


_PIANO, _ACOUSTIC_BASS, _CHOIR, _FLUTE = 0, 32, 52, 73
# The voices for each value of `add`, from the bass up.
_VOICES = {
    "choir": (
        _Voice("Bass", _CHOIR, 38, 50, 62, onsets_per_beat=1.15),
        _Voice("Tenor", _CHOIR, 48, 59, 69, onsets_per_beat=1.1),
        _Voice("Alto", _CHOIR, 53, 64, 74, onsets_per_beat=1.1),
    ),
    "piano": (
        _Voice(
            "Piano, left hand",
            _PIANO,
            31,
            45,
            60,
            onsets_per_beat=0.9,
            notes_per_onset=1.2,
            velocity_ratio=0.75,
        ),
        _Voice(
            "Piano, right hand",
            _PIANO,
            50,
            61,
            76,
            onsets_per_beat=1.3,
            notes_per_onset=2.4,
            velocity_ratio=0.7,
        ),
    ),
    "bass": (_Voice("Bass", _ACOUSTIC_BASS, 28, 40, 55, onsets_per_beat=0.8, velocity_ratio=1),),
    "melody": (_Voice("Melody", _FLUTE, 60, 73, 86, onsets_per_beat=1.6, velocity_ratio=1.1),),
}

_MIN_ONSET_COUNT = 2
_MAX_INPUT_CHORD_SIZE = 100  # leaves capacity for the added notes within the tokenizer's limit
_MIN_MELODY_ONSETS_PER_NOTE = 0.8  # above this, the input counts as a single line
_SOPRANO_MEAN_PITCH = 70
_TRANSPOSITION_COST_SEMITONES = 4  # an octave shift must bring the melody this much nearer to it
_MELODY_HARMONIC_PACE_CLASS = 5  # assumed for a single line, which says little about its harmony
_MAX_CHOIR_BEATS_PER_INPUT_ONSET = 1.2
_MAX_CHORD_SIZE_RATIO = 1.5  # a chordal voice's largest chord, relative to its mean
_MIN_RANGE_SEMITONES = 11  # so that every pitch class is available
_RANGE_MARGIN_SEMITONES = 4  # between a voice's mean pitch and the ends of its range


@normalise_arguments
def harmonize(
    music: Sources,
    *,
    model: PathLike | Model | None = None,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[HarmonizeKeywords],
) -> GenerationResult:
    """Add a choir, a piano, a bass or a melody to a piece, on new tracks.

    The new parts follow the piece's dynamics and end with it, on the tonic chord if its last
    notes allow.

    Args:
        music: A path, `Piece`, `Take` or `mido.MidiFile`, or a list of them, which are played one
            after another.
        model: A model file, the name of a shipped model, or a `Model`. It must have been trained
            with conditioning. The default is "ensemble".
        track: The parts to accompany, as track numbers, "track:channel" pairs or names. The
            default is all of them. The model ignores the others, but the takes keep them.
        metre: A metre such as "3/4", which replaces the piece's.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        seed: The random seed. If None, one is drawn and returned in the result.
        threads: Maximum number of CPU threads; the default is one per core. It does not affect
            the result.
        progress: Receives progress updates and notices.
        **options: The fields of `HarmonizeOptions`, such as `add` and `count`.

    Returns:
        The takes, best first, with the seed and any notices. Each take is the whole piece with
        the new tracks.

    Raises:
        InputError: If a file cannot be read, an option is invalid, the piece has only one onset,
            `pitch_range` leaves a new part less than an octave, or the model was trained without
            conditioning.
    """
    settings = HarmonizeOptions(**options)
    log = NoticeLog(progress)
    seed = resolve_seed(seed)
    read_options = ReadOptions.from_arguments(track, metre, drums, pickup)
    input_file, model, input_paths = load_conditioned_inputs(
        "harmonising", music, model, read_options, log
    )
    request = _build_request(input_file, settings)
    with log.report_compilation():
        predictor = model.build_predictor(threads=threads)
        new_scores = generate_scores(predictor, request, settings, seed, log.progress)

    voices = _VOICES[settings.add]
    input_file.editor.set_tempos_and_metres(input_file.piece)
    base_piece, destinations = _add_voice_tracks(input_file, voices, log)
    backing = input_file.editor.get_backing_events()
    start = input_file.convert_to_quarters(request.start)
    # The only fixed notes in the added parts are those of the final chord.
    is_final_chord = request.is_generated(request.fixed_notes.part)
    final_chord = request.fixed_notes.select_notes(is_final_chord)
    input_notes = request.fixed_notes.select_notes(~is_final_chord)
    velocity_ratios = np.array([voice.velocity_ratio for voice in voices])

    takes = []
    for new_score in new_scores:
        score = concatenate_scores(trim_overlaps(new_score, request.stop), final_chord)
        if settings.add == "choir":
            score = _insert_rests(score, input_notes)
        voice_indices = score.part - final_chord.part.min()
        input_velocities = _interpolate_velocities(input_file, score.onset)
        velocities = (velocity_ratios[voice_indices] * input_velocities).round().clip(1, 127)
        notes = render_notes(score, input_file.alignment, velocities)
        notes["track"], notes["channel"] = destinations[voice_indices].T
        takes.append(build_take(base_piece, notes, start, backing, input_paths))
    return GenerationResult(takes, seed, log.notices)


def _build_request(input_file: InputFile, options: HarmonizeOptions) -> GenerationRequest:
    """Return the request for the added voices, from the input's first onset to its last.

    There is no prompt. The fixed notes are the input's, and the added voices' final chord.
    """
    voices = _VOICES[options.add]
    score = _build_input_score(input_file, options)
    score, added_parts = _insert_parts(score, voices, on_top=options.add == "melody")

    beat_ticks = _get_beat_ticks(input_file.piece)
    beats_per_quarter = TICKS_PER_QUARTER / beat_ticks
    if options.add == "choir":  # slow music gets a slow accompaniment
        median_interval = np.median(np.diff(np.unique(score.onset)))
        max_rate = _MAX_CHOIR_BEATS_PER_INPUT_ONSET * TICKS_PER_QUARTER / median_interval
        beats_per_quarter = min(beats_per_quarter, max_rate)

    texture, parts = measure_texture(score)
    if _is_single_line(score):
        texture["harmonic_pace"] = _MELODY_HARMONIC_PACE_CLASS
    chord_parts = []
    for part_index, voice in zip(added_parts, voices, strict=True):
        onsets_per_quarter = voice.onsets_per_beat * beats_per_quarter
        constraints = _build_voice_constraints(voice, onsets_per_quarter, options)
        mean_pitch = np.clip(
            voice.mean_pitch,
            constraints.lowest_pitch + _RANGE_MARGIN_SEMITONES,
            constraints.highest_pitch - _RANGE_MARGIN_SEMITONES,
        )
        parts[part_index] = constraints
        texture["registers"][0, part_index] = mean_pitch
        texture["densities"][0, part_index] = classify_onset_density(np.array(onsets_per_quarter))
        texture["chord_sizes"][0, part_index] = classify_chord_size(np.array(voice.notes_per_onset))
        chord_parts.append(ChordPart(part_index, constraints, float(mean_pitch)))

    key = (
        parse_key(options.key) if options.key else estimate_final_key(score, input_file.piece.keys)
    )
    final_chord = _build_final_chord(score, key, chord_parts)
    final_onset = int(score.onset[-1])
    return GenerationRequest(
        prompt=create_empty_score(score),
        start=int(score.onset[0]),
        stop=final_onset,
        parts=parts,
        texture=texture,
        fixed_notes=concatenate_scores(score, final_chord).sort_and_deduplicate(),
        reference=create_empty_score(score),
        generated_part_mask=sum(1 << part_index for part_index in added_parts),
        final_onset=final_onset,
        beat_ticks=beat_ticks,
    )


def _build_input_score(input_file: InputFile, options: HarmonizeOptions) -> Score:
    """Return the selected notes as the model is given them.

    Their parts are merged if the added voices would not fit otherwise. For a choir or a piano, a
    single line is transposed to a soprano's octave. Raises `InputError` if there is one onset.
    """
    score, _ = input_file.build_score(input_file.is_selected, input_file.piece.bars)
    onsets, chord_sizes = np.unique(score.onset, return_counts=True)
    if len(onsets) < _MIN_ONSET_COUNT:
        raise InputError(
            f"{input_file.path} has only one note or chord, so there is nothing to accompany"
        )
    total_part_count = len(score.programs) + len(_VOICES[options.add])
    if total_part_count > MAX_PARTS or chord_sizes.max() > _MAX_INPUT_CHORD_SIZE:
        score = score.merge_parts()
    if options.add in ("choir", "piano") and len(score.programs) == 1 and _is_single_line(score):
        score = _transpose_to_soprano_range(score)
    return score


def _is_single_line(score: Score) -> bool:
    """Return whether nearly every note of `score` has an onset of its own."""
    return len(np.unique(score.onset)) > _MIN_MELODY_ONSETS_PER_NOTE * len(score)


def _transpose_to_soprano_range(score: Score) -> Score:
    """Return `score` in the octave whose mean pitch is nearest to a soprano's.

    The original octave is slightly preferred, and all pitches stay valid in MIDI.
    """
    max_octaves_down = score.pitch.min() // 12
    max_octaves_up = (127 - score.pitch.max()) // 12
    shifts = np.arange(-max_octaves_down, max_octaves_up + 1) * 12
    costs = abs(score.pitch.mean() + shifts - _SOPRANO_MEAN_PITCH)
    costs[shifts != 0] += _TRANSPOSITION_COST_SEMITONES
    return score.transpose_pitches(int(shifts[costs.argmin()]))


def _insert_parts(score: Score, voices: tuple[_Voice, ...], on_top: bool) -> tuple[Score, range]:
    """Return `score` with an empty part for each voice, and the indices of those parts.

    The new parts go above the existing ones if `on_top`, and otherwise below them.
    """
    first_index = len(score.programs) if on_top else 0
    programs = np.insert(score.programs, first_index, [voice.program for voice in voices])
    note_parts = score.part if on_top else score.part + len(voices)
    added_parts = range(first_index, first_index + len(voices))
    return replace(score, part=note_parts, programs=programs), added_parts


def _get_beat_ticks(piece: Piece) -> int:
    """Return the duration of a beat in ticks, for the metre at the middle of `piece`.

    It is a dotted quarter in compound metres, such as 6/8, and otherwise a quarter.
    """
    metre = get_metre_at(piece, piece.end / 2)
    is_compound = metre is not None and metre.unit >= 8 and metre.beats % 3 == 0
    return TICKS_PER_QUARTER * 3 // 2 if is_compound else TICKS_PER_QUARTER


def _build_voice_constraints(
    voice: _Voice, onsets_per_quarter: float, options: HarmonizeOptions
) -> PartConstraints:
    """Return the constraints of `voice`, with its range limited to `options.pitch_range`.

    Raises `InputError` if that leaves less than an octave.
    """
    range_low, range_high = options.pitch_range
    lowest = max(voice.lowest_pitch, range_low)
    highest = min(voice.highest_pitch, range_high)
    if highest - lowest < _MIN_RANGE_SEMITONES:
        raise InputError(
            f"`pitch_range` {range_low}-{range_high} leaves less than an octave of the "
            f"{voice.track_name.lower()}'s range, {voice.lowest_pitch}-{voice.highest_pitch}"
        )
    plays_chords = voice.notes_per_onset > 1
    largest_chord = int(np.ceil(voice.notes_per_onset * _MAX_CHORD_SIZE_RATIO))
    return PartConstraints(
        lowest_pitch=lowest,
        highest_pitch=highest,
        max_chord_size=largest_chord if plays_chords else 1,
        notes_per_quarter=onsets_per_quarter * voice.notes_per_onset,
        is_continuous=not plays_chords and options.add != "melody",
        has_strict_range=True,
        min_bar_count=1,
    )


def _build_final_chord(score: Score, key: Key, parts: list[ChordPart]) -> Score:
    """Return the chord that `parts` hold from the last onset of `score` to its end."""
    final_onset = int(score.onset[-1])
    note_ends = score.onset + score.duration
    final_pitches = score.pitch[note_ends > final_onset]
    return voice_chord(
        choose_final_triad(final_pitches, key),
        parts,
        existing_pitches=final_pitches,
        template=score,
        onset=final_onset,
        duration=int(note_ends.max()) - final_onset,
    )


def _add_voice_tracks(
    input_file: InputFile, voices: tuple[_Voice, ...], log: NoticeLog
) -> tuple[Piece, Array]:
    """Add a track for each voice to `input_file.editor`, highest voice first, as in a score.

    Returns the input piece with the new tracks' names and programs, and a (voices, 2) array with
    the track and channel of each voice, in the order of `voices`.
    """
    piece = input_file.piece
    main_part = max(piece.parts(), key=lambda part: part.note_count)  # new tracks use its port
    new_parts = [NewPart(voice.track_name, main_part, voice.program) for voice in reversed(voices)]
    piece, addresses = input_file.add_tracks(piece, new_parts, 0, piece.end, log)
    return piece, np.array(addresses[::-1])


def _insert_rests(score: Score, input_notes: Score) -> Score:
    """Return `score` silenced wherever `input_notes` are all silent.

    A phrase is a maximal interval in which some input note sounds. Each note of `score` is
    clipped to every phrase that it overlaps, so a note that spans a rest is split in two.
    """
    sounding_until = np.maximum.accumulate(input_notes.onset + input_notes.duration)
    precedes_rest = sounding_until[:-1] < input_notes.onset[1:]
    phrase_starts = np.r_[input_notes.onset[0], input_notes.onset[1:][precedes_rest]]
    phrase_ends = np.r_[sounding_until[:-1][precedes_rest], sounding_until[-1]]

    first_phrases = phrase_ends.searchsorted(score.onset, "right")
    phrase_limits = phrase_starts.searchsorted(score.onset + score.duration)
    phrase_counts = (phrase_limits - first_phrases).clip(0)

    # One segment for each pair of a note and a phrase that it overlaps.
    segments = score.select_notes(np.arange(len(score)).repeat(phrase_counts))
    phrases = first_phrases.repeat(phrase_counts) + concatenate_ranges(phrase_counts)
    onsets = np.maximum(segments.onset, phrase_starts[phrases])
    ends = np.minimum(segments.onset + segments.duration, phrase_ends[phrases])
    return replace(segments, onset=onsets, duration=ends - onsets)


def _interpolate_velocities(input_file: InputFile, ticks: Array) -> Array:
    """Return the input's velocity at each of `ticks`, interpolated linearly between the mean
    velocities of its selected notes at each onset."""
    onsets = input_file.alignment.onset[input_file.is_selected]
    velocities = input_file.piece.notes["velocity"][input_file.is_selected]
    distinct_onsets, onset_indices = np.unique(onsets, return_inverse=True)
    mean_velocities = np.bincount(onset_indices, velocities) / np.bincount(onset_indices)
    return np.interp(ticks, distinct_onsets, mean_velocities)
