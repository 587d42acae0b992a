"""Generating new music, or continuing a primer in its own key, tempo, metre and dynamics."""

from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources, get_source_paths, list_sources
from ..errors import InputError
from ..files import PathLike
from ..formats.midi.part_setup import find_superseded_parts
from ..models.model import Model, load_model_or_shipped
from ..music.key import parse_key
from ..music.melody import extract_top_voice
from ..music.piece import Piece, TrackSelector
from ..music.score import MIDI_PITCH_COUNT, Score, concatenate_scores
from ..music.time import COMMON_TIME, TICKS_PER_QUARTER, get_bar_bounds
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from ..tokenization.conditioning import create_unconditioned_spans
from ..tokenization.texture import classify_onset_density
from ..tokenization.tokenizer import Tokenizer
from .cadence import ChordPart, estimate_final_key, voice_chord
from .candidate_search import generate_scores
from .context_vector import load_context_vector
from .continuation_span import ContinuationSpan, create_unprimed_span, find_continuation_span
from .continuation_takes import build_continuation_takes, build_unprimed_takes
from .input_file import DEFAULT_MODEL_NAME, InputFile, read_input_file
from .options import GenerateKeywords, GenerateOptions, SamplingOptions
from .performance import PerformanceTemplate
from .request import (
    GenerationRequest,
    PartConstraints,
    create_empty_score,
    measure_texture,
    select_recent_bars,
)
from .samples import GenerationResult, resolve_seed, trim_overlaps

# With these, the sampling distribution is the one that `evaluate` scores.
_EXACT_SAMPLING = SamplingOptions(
    candidates=1, temperature=1, top_p=1, memory=1, pitch_range=(0, 127)
)
_LOOP_TARGET_TICKS = 16 * TICKS_PER_QUARTER  # how much of the primer's opening a loop leads into
_MIN_FRACTION_IN_RANGE = 0.5  # a primer with fewer notes in `pitch_range` is transposed


class _DefaultPart(NamedTuple):
    """The texture of a part that is generated without a primer."""

    mean_pitch: float
    onsets_per_quarter: float


_PIANO_PARTS = (_DefaultPart(50, 1.3), _DefaultPart(70, 1.8))  # left hand, right hand
_MELODY_PARTS = (_DefaultPart(71, 1.5),)
_DEFAULT_PITCH_RADIUS = 14  # semitones on either side of a default part's mean pitch
_DEFAULT_MAX_CHORD_SIZE = 4
_DEFAULT_NOTES_PER_ONSET = 1.2
_MAX_RANGE_MARGIN = 7  # semitones between a part's mean pitch and the ends of `pitch_range`
# Classes of `classify_chord_size`.
_SINGLE_NOTES_CLASS = 1
_OCCASIONAL_CHORDS_CLASS = 2


@normalise_arguments
def generate(
    model: PathLike | Model | None = None,
    *,
    primer: Sources | None = None,
    vector: PathLike | ArrayLike | None = None,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[GenerateKeywords],
) -> GenerationResult:
    """Generate new music, or continue a primer.

    Each part that plays in the primer's last eight bars continues in its own track, in the
    primer's tempo, metre and dynamics. Without a primer, the result is one piano track.

    Args:
        model: A model file, the name of a shipped model, or a `Model`. The default is "ensemble".
        primer: The music to continue: a path, `Piece`, `Take` or `mido.MidiFile`, or a list of
            them, which are played one after another.
        vector: A feature vector (see `features`) that replaces the encoder's output at the first
            generated step: an array of numbers between -1 and 1, a .npy or text file, a
            comma-separated string, or "random".
        track: The primer's parts to continue, as track numbers, "track:channel" pairs or names.
            The default is all of them.
        metre: A metre such as "3/4", which replaces the primer's. Without a primer, the default
            is 4/4.
        drums: The parts of the primer that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar of the primer, in quarters; see `read`.
        seed: The random seed. If None, one is drawn and returned in the result.
        threads: Maximum number of CPU threads; the default is one per core. It does not affect
            the result.
        progress: Receives progress updates and notices.
        **options: The fields of `GenerateOptions`, such as `bars`, `count` and `ending`.

    Returns:
        The takes, best first, with the seed and any notices.

    Raises:
        InputError: If a file cannot be read, an option is invalid, or `ending` is not "open" and
            the model was trained without conditioning.
    """
    settings = GenerateOptions(**options)
    log = NoticeLog(progress)
    read_options = ReadOptions.from_arguments(track, metre, drums, pickup)
    seed = resolve_seed(seed)
    sources = None if primer is None else list_sources(primer)
    input_paths = get_source_paths([*(sources or ()), model, vector])
    model = load_model_or_shipped(model, log, DEFAULT_MODEL_NAME)
    tokenizer = model.architecture.tokenizer

    if sources is None:
        if read_options.drums or read_options.pickup:
            raise InputError("`drums` and `pickup` describe a `primer`, and none was given")
        if settings.ending == "loop":
            raise InputError("`ending` loop needs a `primer` to lead back to")
        if settings.ending == "cadence" and not settings.key:
            # The final chord is fixed before sampling, when there are no notes to infer a key from.
            settings = replace(settings, key="C")
        span = create_unprimed_span(read_options.metre or COMMON_TIME, settings)
        request = _build_unprimed_request(span, tokenizer, settings)
    else:
        primer_file = read_input_file(sources, read_options, log)
        span = find_continuation_span(primer_file, settings, log)
        request, template = _build_continuation_request(primer_file, span, tokenizer, settings, log)

    context_vector = load_context_vector(vector, model.architecture.context_size, seed)
    request = replace(request, context_vector=context_vector)
    if settings.ending != "open":
        model.require_conditioning_support(f"`ending` {settings.ending}")
    if settings.ending == "loop":
        request = _add_loop_ending(request)
    elif settings.ending == "cadence":
        request = _add_cadence(request, span.base_piece, settings)

    sampling = replace(_EXACT_SAMPLING, count=settings.count) if settings.exact else settings
    with log.report_compilation():
        predictor = model.build_predictor(threads=threads)
        scores = generate_scores(predictor, request, sampling, seed, log.progress)
    scores = _finish_scores(
        scores, request, span.end, settings, tokenizer.is_roll, merge_parts=sources is None
    )

    if sources is None:
        takes = build_unprimed_takes(span, scores, input_paths)
    else:
        takes = build_continuation_takes(
            primer_file, span, template, scores, settings, input_paths, log
        )
    return GenerationResult(takes, seed, log.notices)


def _build_unprimed_request(
    span: ContinuationSpan, tokenizer: Tokenizer, options: GenerateOptions
) -> GenerationRequest:
    """Return a request with no prompt, for a piano's two hands or, with one voice, a melody.

    With `options.exact`, or a tokenizer that has no parts, there is one unconstrained part.
    """
    is_melody = options.voices == 1
    texture = create_unconditioned_spans([])
    if tokenizer.max_part_count == 1 or options.exact:
        parts = [PartConstraints()]
    else:
        parts = []
        lowest, highest = options.pitch_range
        margin = min((highest - lowest) / 3, _MAX_RANGE_MARGIN)
        chord_size_class = _SINGLE_NOTES_CLASS if is_melody else _OCCASIONAL_CHORDS_CLASS
        for index, default in enumerate(_MELODY_PARTS if is_melody else _PIANO_PARTS):
            mean_pitch = min(max(default.mean_pitch, lowest + margin), highest - margin)
            density_class = classify_onset_density(np.array(default.onsets_per_quarter))
            texture["registers"][0, index] = int(mean_pitch)
            texture["densities"][0, index] = density_class
            texture["chord_sizes"][0, index] = chord_size_class
            parts.append(
                PartConstraints(
                    lowest_pitch=round(mean_pitch) - _DEFAULT_PITCH_RADIUS,
                    highest_pitch=round(mean_pitch) + _DEFAULT_PITCH_RADIUS,
                    max_chord_size=options.voices or _DEFAULT_MAX_CHORD_SIZE,
                    notes_per_quarter=_DEFAULT_NOTES_PER_ONSET * default.onsets_per_quarter,
                )
            )

    no_notes = np.empty(0, np.int64)
    piano_programs = np.zeros(len(parts), np.int64)
    empty_score = Score(no_notes, no_notes, no_notes, span.bars, programs=piano_programs)
    return GenerationRequest(
        prompt=empty_score,
        start=span.start,
        stop=span.end,
        parts=parts,
        texture=texture,
        fixed_notes=empty_score,
        reference=empty_score,
    )


def _build_continuation_request(
    primer: InputFile,
    span: ContinuationSpan,
    tokenizer: Tokenizer,
    options: GenerateOptions,
    log: NoticeLog,
) -> tuple[GenerationRequest, PerformanceTemplate]:
    """Return the request that continues `primer`, and its last bars as a performance template.

    Only the parts that play in those bars are in the prompt, and only they continue. With one
    voice, the prompt is their top line.
    """
    onsets = primer.alignment.onset
    is_earlier = primer.is_selected & (onsets < span.start)
    earlier_notes, _ = primer.build_score(is_earlier, span.bars)
    recent_start = select_recent_bars(earlier_notes, span.start).onset[0]
    is_recent = is_earlier & (onsets >= recent_start)
    is_recent &= ~_mark_superseded_notes(primer, is_recent, span.start, log)
    is_in_prompt = is_earlier & primer.expand_to_parts(is_recent)
    prompt, note_parts = primer.build_score(is_in_prompt, span.bars)

    if options.voices == 1:
        prompt = extract_top_voice(prompt.merge_parts())
        note_keys = onsets * MIDI_PITCH_COUNT + primer.piece.notes["pitch"]
        is_in_top_voice = np.isin(note_keys, prompt.onset_pitch_keys)
        is_last_onset = onsets == onsets[is_recent].max()  # so that the template is never empty
        is_recent &= is_in_top_voice | is_last_onset

    prompt = _transpose_into_range(prompt, *options.pitch_range)
    prompt = tokenizer.filter_encodable_notes(tokenizer.split_notes_into_frames(prompt))
    if not len(prompt):
        raise InputError(
            f"{primer.path} has no notes in the model's range, "
            f"MIDI pitches {tokenizer.min_pitch}-{tokenizer.max_pitch}"
        )
    if len(prompt.programs) == 1:  # the parts may have been merged above
        note_parts = np.zeros_like(note_parts)
    template = primer.build_performance_template(is_recent, note_parts, prompt)

    reference = select_recent_bars(prompt, span.start)
    empty_score = create_empty_score(prompt)
    texture, parts = measure_texture(empty_score if options.exact else reference)
    request = GenerationRequest(
        prompt=prompt,
        start=span.start,
        stop=span.end,
        parts=parts,
        texture=texture,
        fixed_notes=empty_score,
        reference=reference,
    )
    return request, template


def _mark_superseded_notes(
    primer: InputFile, is_recent: Array, start: int, log: NoticeLog
) -> Array:
    """Return the note mask of the recent parts whose channel has passed to another instrument.

    They cannot sound as themselves after tick `start`, so they do not continue.
    """
    recent_parts = replace(primer.piece, notes=primer.piece.notes[is_recent]).parts()
    parts = find_superseded_parts(primer.editor, recent_parts, primer.convert_to_quarters(start))
    for part in parts:
        description = f"{part.label} {part.name}".strip()
        log(f"part {description} does not continue, because another instrument took its channel")
    return primer.piece.get_part_mask(parts)


def _transpose_into_range(score: Score, lowest: int, highest: int) -> Score:
    """Return `score`, transposed by octaves if most of its notes are outside the pitch range.

    Otherwise the continuation would stay at the edge of the range that is nearest to the prompt.
    The smallest of the shifts that bring the most notes into the range is used.
    """

    def compute_fraction_in_range(semitones: int) -> float:
        pitches = score.pitch + semitones
        return float(((pitches >= lowest) & (pitches <= highest)).mean())

    if compute_fraction_in_range(0) >= _MIN_FRACTION_IN_RANGE:
        return score
    # Every octave shift that keeps the pitches valid in MIDI.
    shifts = range(-(score.pitch.min() // 12) * 12, MIDI_PITCH_COUNT - score.pitch.max(), 12)
    best_shift = max(sorted(shifts, key=abs), key=compute_fraction_in_range)
    return score.transpose_pitches(best_shift)


def _add_loop_ending(request: GenerationRequest) -> GenerationRequest:
    """Return `request` with the prompt's opening as fixed notes after the generated interval."""
    prompt = request.prompt
    opening = prompt.select_notes(prompt.onset < prompt.onset[0] + _LOOP_TARGET_TICKS)
    return replace(request, fixed_notes=opening.shift_onsets(request.stop))


def _add_cadence(
    request: GenerationRequest, primer: Piece, options: GenerateOptions
) -> GenerationRequest:
    """Return `request` with its last bar replaced by the tonic chord, as fixed notes.

    The key is `options.key`, or else estimated from the prompt and `primer`'s key signatures.
    """
    prompt = request.prompt
    key = parse_key(options.key) if options.key else estimate_final_key(prompt, primer.keys)
    last_bar_start, _ = get_bar_bounds(prompt.bars, request.stop - 1)
    chord_onset = max(last_bar_start, request.start)

    lowest, highest = options.pitch_range
    chord_parts = []
    for index, part in enumerate(request.parts):
        constraints = replace(
            part,
            lowest_pitch=max(part.lowest_pitch, lowest),
            highest_pitch=min(part.highest_pitch, highest),
        )
        chord_parts.append(ChordPart(index, constraints, request.texture["registers"][0, index]))
    chord = voice_chord(
        key.tonic_triad,
        chord_parts,
        existing_pitches=np.empty(0, int),
        template=prompt,
        onset=chord_onset,
        duration=request.stop - chord_onset,
    )
    chord = chord.select_notes((chord.pitch >= lowest) & (chord.pitch <= highest))
    return replace(request, stop=chord_onset, fixed_notes=chord, final_onset=chord_onset)


def _finish_scores(
    scores: list[Score],
    request: GenerationRequest,
    end: int,
    options: GenerateOptions,
    is_roll: bool,
    merge_parts: bool,
) -> list[Score]:
    """Trim the overlaps in each sampled score, and append a cadence's chord, held until `end`.

    `is_roll` says that the notes are piano-roll frames, which are tied. `merge_parts` puts all
    notes in one part first, for a take with a single track.
    """
    final_chord = request.fixed_notes
    if merge_parts:
        scores = [score.merge_parts() for score in scores]
        final_chord = final_chord.merge_parts()
    scores = [
        trim_overlaps(score, request.stop, options.voices, tie_repeats=is_roll) for score in scores
    ]
    if options.ending != "cadence":
        return scores
    final_chord = trim_overlaps(final_chord, end, options.voices)
    return [concatenate_scores(score, final_chord) for score in scores]
