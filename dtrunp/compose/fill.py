"""Infilling: regenerating some bars of a piece so that they lead into what follows."""

from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..errors import InputError
from ..files import PathLike
from ..formats.midi.part_setup import hold_states_over_gap
from ..models.model import Model
from ..music.piece import Piece, TrackInfo, TrackSelector
from ..music.score import NO_PART, Score
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from .candidate_search import generate_scores
from .gaps import CONTEXT_BAR_COUNT, Gap, Passage, locate_passages
from .input_file import InputFile, load_conditioned_inputs
from .options import SamplingKeywords, SamplingOptions
from .performance import PerformanceTemplate
from .request import GenerationRequest, measure_texture
from .samples import GenerationResult, Take, build_take, resolve_seed, trim_overlaps

_LOOKAHEAD_TICKS = 32 * TICKS_PER_QUARTER  # the notes this far after the gap are fixed notes
# A note that sounds past the gap for longer than this belongs to what follows, and is kept.
_MAX_OVERHANG_TICKS = TICKS_PER_QUARTER // 2


class _Plan(NamedTuple):
    """What is needed to generate one passage and to render its notes.

    Attributes:
        passage: The gaps to fill.
        request: The request for `passage.gap`.
        template: The selected notes in and around that gap.
        note_parts: For each of the file's notes, its part in `request`, or `NO_PART`.
        file_parts: The file's parts that get new notes.
    """

    passage: Passage
    request: GenerationRequest
    template: PerformanceTemplate
    note_parts: Array
    file_parts: list[TrackInfo]


@normalise_arguments
def fill(
    music: Sources,
    bars: int | tuple[int, int],
    *,
    model: PathLike | Model | None = None,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[SamplingKeywords],
) -> GenerationResult:
    """Regenerate some bars of a piece, in the style of the four bars on either side.

    The notes that start in `bars` are replaced, except those that sound past them by more than
    an eighth note. Drums and controllers are kept, except pitch bends and drops in volume that
    would detune or silence the new notes. Empty bars are filled by the parts that play around them.

    Args:
        music: A path, `Piece`, `Take` or `mido.MidiFile`, or a list of them, which are played one
            after another.
        bars: A bar number, or the first and the last (inclusive). Bars count from 1, and a pickup
            is bar 0. In a score they are the printed numbers, and a repeated bar gets the same new
            notes on every pass.
        model: A model file, the name of a shipped model, or a `Model`. It must have been trained
            with conditioning. The default is "ensemble".
        track: The parts to regenerate, as track numbers, "track:channel" pairs or names. The
            default is all of them.
        metre: A metre such as "3/4", which replaces the piece's.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        seed: The random seed. If None, one is drawn and returned in the result.
        threads: Maximum number of CPU threads; the default is one per core. It does not affect
            the result.
        progress: Receives progress updates and notices.
        **options: The fields of `SamplingOptions`, such as `count` and `temperature`.

    Returns:
        The takes, best first, with the seed and any notices. Each take is the whole piece.

    Raises:
        InputError: If a file cannot be read, an option is invalid, `bars` are outside the piece
            or have no notes near them, or the model was trained without conditioning.
    """
    settings = SamplingOptions(**options)
    log = NoticeLog(progress)
    seed = resolve_seed(seed)
    read_options = ReadOptions.from_arguments(track, metre, drums, pickup)
    input_file, model, input_paths = load_conditioned_inputs(
        "filling", music, model, read_options, log
    )
    passages = locate_passages(input_file, np.ravel(bars).tolist(), log)
    is_part_requested = bool(read_options.tracks)
    plans = [_plan_passage(input_file, passage, is_part_requested) for passage in passages]
    with log.report_compilation():
        predictor = model.build_predictor(threads=threads)
        scores_by_plan = [
            generate_scores(predictor, plan.request, settings, seed, log.progress) for plan in plans
        ]

    base_piece = _clear_gaps(input_file, plans)
    backing = input_file.editor.get_backing_events()
    start_tick = min(each.gap.start for passage in passages for each in passage.occurrences)
    start = input_file.convert_to_quarters(start_tick)
    takes = []
    for scores in zip(*scores_by_plan, strict=True):
        notes = np.concatenate(
            [
                _render_passage(input_file, plan, score)
                for plan, score in zip(plans, scores, strict=True)
            ]
        )
        takes.append(build_take(base_piece, notes, start, backing, input_paths))
    _log_empty_parts(input_file, takes, is_part_requested, log)
    return GenerationResult(takes, seed, log.notices)


def _plan_passage(input_file: InputFile, passage: Passage, is_part_requested: bool) -> _Plan:
    """Return the generation request for `passage`, and the data needed to render its notes.

    `is_part_requested` says that the user named the parts to regenerate, with `track`.
    """
    gap = passage.gap
    # The model sees only the parts that play near the gap.
    is_near = gap.is_near(input_file.alignment.onset)
    is_in_score = input_file.expand_to_parts(is_near) if is_near.any() else np.ones_like(is_near)
    score, note_parts = input_file.build_score(is_in_score, input_file.piece.bars)
    is_imitated = _select_imitated_notes(input_file, gap, is_part_requested)
    generated_parts = np.unique(note_parts[is_imitated])

    request = _build_request(score, gap, generated_parts)
    parts = list(request.parts)
    for index in generated_parts:
        bar_count = _count_required_bars(score, gap, index, is_part_requested)
        parts[index] = replace(parts[index], min_bar_count=bar_count)
    is_in_template = input_file.is_selected & is_near
    template = input_file.build_performance_template(is_in_template, note_parts, score)
    file_parts = replace(input_file.piece, notes=input_file.piece.notes[is_imitated]).parts()
    return _Plan(passage, replace(request, parts=parts), template, note_parts, file_parts)


def _select_imitated_notes(input_file: InputFile, gap: Gap, is_part_requested: bool) -> Array:
    """Return the mask of the notes whose parts are generated.

    They are the selected notes in the gap. If there are none, or `is_part_requested`, they are
    those in or near it. Raises `InputError` if the result would be empty.
    """
    onsets = input_file.alignment.onset
    is_playing = input_file.is_selected & gap.is_inside(onsets)
    if is_part_requested or not is_playing.any():
        is_playing = input_file.is_selected & gap.is_near(onsets)
    if not is_playing.any():
        raise InputError(
            f"{input_file.path} has no selected notes in `bars` or within {CONTEXT_BAR_COUNT} "
            "bars of them, so there is no style to imitate"
        )
    return np.asarray(is_playing)


def _count_required_bars(score: Score, gap: Gap, part: int, is_part_requested: bool) -> int:
    """Return the number of the gap's bars in which the new notes of `part` must sound.

    For a requested part, that is as many as it played in, or all if it played in none. Any other
    part needs one bar, if it plays in at least half of the bars in and around the gap.

    `is_part_requested` says that the user named the parts to regenerate, with `track`.
    """

    def count_bars(ticks: Array) -> int:
        """Return the number of distinct bars that contain any of `ticks`."""
        return len(np.unique(get_bar_numbers(ticks, score.bars)))

    onsets = score.onset[score.part == part]
    if is_part_requested:
        old_bar_count = count_bars(onsets[gap.is_inside(onsets)])
        return old_bar_count or count_bars(np.arange(gap.start, gap.stop))
    near_bar_count = count_bars(score.onset[gap.is_near(score.onset)])
    return int(2 * count_bars(onsets[gap.is_near(onsets)]) >= near_bar_count)


def _clear_gaps(input_file: InputFile, plans: list[_Plan]) -> Piece:
    """Remove the old notes in the gaps of `plans`, and return the piece without them.

    Notes that sound well past their gap are kept. `input_file.editor` is edited in place: it loses
    the same notes, and its controllers are kept from detuning or silencing the new ones.
    """
    piece = input_file.piece
    editor = input_file.editor
    gaps = [(plan, each.gap) for plan in plans for each in plan.passage.occurrences]
    is_removed = np.any([_classify_gap_notes(input_file, gap)[0] for _, gap in gaps], axis=0)
    editor.set_tempos_and_metres(piece)
    editor.remove_notes(piece.notes[is_removed])
    for plan, gap in gaps:
        start = input_file.convert_to_quarters(gap.start)
        end = input_file.convert_to_quarters(gap.stop)
        hold_states_over_gap(editor, plan.file_parts, start, end)
    return replace(piece, notes=piece.notes[~is_removed])


def _render_passage(input_file: InputFile, plan: _Plan, new_score: Score) -> Array:
    """Return the notes of `new_score` in each occurrence of its passage, as `Piece.notes` rows.

    An occurrence is one pass through the passage's bars, which a score may repeat. Each part is cut
    off where one of its old notes that is kept, because it overhangs the gap, starts.
    """
    notes = []
    for gap, shift in plan.passage.occurrences:
        score = new_score.shift_onsets(shift)
        score = trim_overlaps(score.select_notes(gap.is_inside(score.onset)), gap.stop)
        _, is_overhanging = _classify_gap_notes(input_file, gap)
        is_overhanging &= plan.note_parts != NO_PART
        kept_notes = input_file.build_performance_template(is_overhanging, plan.note_parts, score)
        notes.append(plan.template.render_performance(_trim_at_kept_notes(score, kept_notes.score)))
    return np.concatenate(notes)


def _log_empty_parts(
    input_file: InputFile, takes: list[Take], is_part_requested: bool, log: NoticeLog
) -> None:
    """Log each requested part that has no new notes in some take, or else any empty take."""
    if not is_part_requested:
        if not all(len(take.new_notes) for take in takes):
            log("a take has no new notes in `bars`")
        return
    piece = input_file.piece
    labels_by_take = [
        {part.label for part in replace(piece, notes=take.new_notes).parts()} for take in takes
    ]
    for part in replace(piece, notes=piece.notes[input_file.is_selected]).parts():
        if not all(part.label in labels for labels in labels_by_take):
            log(
                f"part {part.label} got no new notes: it has none within {CONTEXT_BAR_COUNT} bars "
                "to imitate, holds a note through `bars`, or is merged with another part"
            )


def _build_request(score: Score, gap: Gap, generated_parts: Array) -> GenerationRequest:
    """Return the request that regenerates `generated_parts` of `score` in the gap.

    `generated_parts` are part indices. The notes before the gap are the prompt. The other parts'
    notes in the gap, and all notes shortly after it, are fixed notes that the result must fit.
    """
    is_inside = gap.is_inside(score.onset)
    is_context = gap.is_near(score.onset) & ~is_inside
    # The gap's old notes are a reference only for the parts that are silent in the context bars.
    is_part_in_context = np.isin(score.part, score.part[is_context])
    reference = score.select_notes(is_context | (is_inside & ~is_part_in_context))
    texture, parts = measure_texture(reference)

    is_accompanying = is_inside & ~np.isin(score.part, generated_parts)
    is_following = (score.onset >= gap.stop) & (score.onset < gap.stop + _LOOKAHEAD_TICKS)
    is_near_end = gap.bars_to_end <= CONTEXT_BAR_COUNT
    return GenerationRequest(
        prompt=score.select_notes(score.onset < gap.start),
        start=gap.start,
        stop=gap.stop,
        parts=parts,
        texture=texture,
        fixed_notes=score.select_notes(is_accompanying | is_following),
        reference=reference,
        generated_part_mask=int((1 << generated_parts).sum()),
        final_onset=int(score.onset[-1]) if is_near_end else 0,
        may_start_with_rest=True,
    )


def _classify_gap_notes(input_file: InputFile, gap: Gap) -> tuple[Array, Array]:
    """Divide the selected notes that start in the gap into two masks: (removed, overhanging).

    An overhanging note sounds well into the following bar, and is kept.
    """
    alignment = input_file.alignment
    is_in_gap = input_file.is_selected & gap.is_inside(alignment.onset)
    ends_late = alignment.onset + alignment.duration > gap.stop + _MAX_OVERHANG_TICKS
    is_overhanging = is_in_gap & ends_late & (gap.bars_to_end > 0)
    return is_in_gap & ~is_overhanging, is_overhanging


def _trim_at_kept_notes(score: Score, kept_notes: Score) -> Score:
    """Return `score` with each part cut off at that part's first onset in `kept_notes`."""
    part_stops = np.full(len(score.programs), np.iinfo(np.int64).max)
    np.minimum.at(part_stops, kept_notes.part, kept_notes.onset)
    ends = np.minimum(score.onset + score.duration, part_stops[score.part])
    return replace(score, duration=ends - score.onset).select_notes(ends > score.onset)
