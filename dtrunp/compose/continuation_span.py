"""Where a continuation starts and ends, and the tempo and metre in which it is played."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, build_record_array
from ..errors import InputError
from ..music.ending import (
    extrapolate_metres,
    find_clip_end,
    find_prevailing_tempo,
    get_metre_at,
    get_tempo_at,
)
from ..music.piece import Piece, sort_notes
from ..music.time import (
    COMMON_TIME,
    DEFAULT_TEMPO,
    MICROSECONDS_PER_MINUTE,
    TEMPO_DTYPE,
    TICKS_PER_QUARTER,
    Metre,
    build_bar_table,
    get_bar_bounds,
    get_bar_numbers,
    get_bar_starts,
    get_last_bar_duration,
)
from ..progress import NoticeLog
from .input_file import InputFile
from .options import GenerateOptions

CONTINUATION_LABEL = "dtrunp continuation"  # the name of new tracks, and the text of the marker
_TIME_TOLERANCE_QUARTERS = 1e-6
_EXTRA_BAR_COUNT = 10  # the bar table reaches this far past the end, to show any cycle of metres
_MIN_SECTION_BAR_QUARTERS = 1.5  # a final time signature with shorter bars only pads the file
_MAX_SECTION_SLOWDOWN = 2  # a final tempo this many times slower only prolongs the last chord
_MIN_RITARDANDO_STEP_COUNT = 3


@dataclass(frozen=True)
class ContinuationSpan:
    """The interval that `generate` fills, in ticks on the primer's grid.

    Attributes:
        bars: The bar table (see `Score.bars`): the primer's metres, and those that follow them.
        start: First tick of the continuation.
        end: End of the continuation, exclusive.
        base_piece: The primer, with the continuation's tempos and metres added.
            Without a primer, a piece with no notes.
        overlaps_primer: Whether the primer has onsets at or after `start`.
    """

    bars: Array
    start: int
    end: int
    base_piece: Piece
    overlaps_primer: bool = False


def create_unprimed_span(metre: Metre, options: GenerateOptions) -> ContinuationSpan:
    """Return a span of `options.bars` bars in an empty piece with the default tempo."""
    base_piece = Piece(
        sort_notes([]),
        tempos=build_record_array(TEMPO_DTYPE, 0, DEFAULT_TEMPO),
        metres=(metre,),
        track_names=("", CONTINUATION_LABEL),
    )
    start = round((options.start or 0) * TICKS_PER_QUARTER)
    end = start + options.bars * get_last_bar_duration(base_piece.bars)
    return ContinuationSpan(base_piece.bars, start, end, base_piece)


def find_continuation_span(
    primer: InputFile, options: GenerateOptions, log: NoticeLog
) -> ContinuationSpan:
    """Return the span that starts at `options.start`, or by default where `primer` ends.

    Raises `InputError` if no selected note precedes the start.
    """
    piece = primer.piece
    alignment = primer.alignment
    clip_end = find_clip_end(piece, alignment)
    start = clip_end if options.start is None else alignment.snap_to_tick(options.start)
    if not (alignment.onset[primer.is_selected] < start).any():
        raise InputError(f"{primer.path} has no notes before `start` (quarter {options.start:g})")

    later_note_count = np.count_nonzero(alignment.onset >= start)
    if later_note_count:
        log(
            f"{later_note_count} of the primer's notes come after the start of the continuation, "
            "so the model ignores them"
        )
    else:
        clip_end = min(clip_end, start)
        piece = replace(
            piece, tempos=_continue_tempos(piece, primer.convert_to_quarters(clip_end), log)
        )

    longest_bar_quarters = max(metre.bar_quarters for metre in (COMMON_TIME, *piece.metres))
    max_ticks = (options.bars + _EXTRA_BAR_COUNT) * longest_bar_quarters * TICKS_PER_QUARTER
    metres = _continue_metres(piece, clip_end, start + round(max_ticks), log)
    bars = build_bar_table(metres, piece.pickup)
    end = _find_end_tick(bars, start, round(piece.pickup * TICKS_PER_QUARTER), options)
    file_metres = set(piece.metres)
    metres = tuple(
        metre for metre in metres if metre.start * TICKS_PER_QUARTER < end or metre in file_metres
    )
    return ContinuationSpan(bars, start, end, replace(piece, metres=metres), bool(later_note_count))


def _continue_tempos(piece: Piece, time: float, log: NoticeLog) -> Array:
    """Return the tempos of `piece`, with its prevailing tempo in force from quarter `time`.

    The file's own changes from there on are kept, since they prepare the next section. But those
    that belong to a closing ritardando are removed, with a notice.
    """
    tempo = find_prevailing_tempo(piece, time)
    cutoff = time - _TIME_TOLERANCE_QUARTERS
    earlier = piece.tempos[piece.tempos["start"] < cutoff]
    later = piece.tempos[piece.tempos["start"] >= cutoff]
    last_tempo = get_tempo_at(piece, cutoff)

    is_slower = later["microseconds"] > tempo
    slower = later[is_slower]
    is_ritardando = (
        last_tempo > tempo
        or len(np.unique(slower["microseconds"])) >= _MIN_RITARDANDO_STEP_COUNT
        or slower["microseconds"].max(initial=0) >= _MAX_SECTION_SLOWDOWN * tempo
    )
    if len(slower) and is_ritardando:
        first_start, first_tempo = slower[0].tolist()
        log(
            f"removed {len(slower)} tempo change(s) that prolong the primer's ending, from "
            f"{MICROSECONDS_PER_MINUTE / first_tempo:.0f} quarters per minute at quarter "
            f"{first_start:g}; the take continues at {MICROSECONDS_PER_MINUTE / tempo:.0f}"
        )
        later = later[~is_slower]

    has_explicit_tempo = len(later) > 0 and later["start"][0] <= time + _TIME_TOLERANCE_QUARTERS
    if last_tempo != tempo and not has_explicit_tempo:
        earlier = np.r_[earlier, build_record_array(TEMPO_DTYPE, time, tempo)]
    return np.asarray(np.r_[earlier, later])


def _continue_metres(piece: Piece, clip_end: int, stop: int, log: NoticeLog) -> tuple[Metre, ...]:
    """Return the metres of `piece`, continued from tick `clip_end` to tick `stop`.

    The file's own changes from `clip_end` on take precedence, if they disagree. If they then end
    with a bar too short to be a metre, they are removed, with a notice.
    """
    earlier = [metre for metre in piece.metres if metre.start * TICKS_PER_QUARTER < clip_end]
    later = list(piece.metres[len(earlier) :])
    extrapolated = extrapolate_metres(piece, clip_end, stop) if earlier else []
    continued = replace(piece, metres=(*earlier, *extrapolated))
    in_force = [get_metre_at(continued, metre.start) or metre for metre in later]
    if [metre.signature for metre in in_force] == [metre.signature for metre in later]:
        return (*earlier, *sorted({*extrapolated, *later}))
    if later[-1].bar_quarters < _MIN_SECTION_BAR_QUARTERS:
        descriptions = [f"{beats}/{unit} at quarter {start:g}" for start, beats, unit in later]
        log(f"removed the time signature(s) after the primer's end: {', '.join(descriptions)}")
        return (*earlier, *extrapolated)
    return (*earlier, *(metre for metre in extrapolated if metre.start < later[0].start), *later)


def _find_end_tick(bars: Array, start: int, pickup_ticks: int, options: GenerateOptions) -> int:
    """Return the tick `options.bars` bars after `start`, adjusted for `options.ending`.

    A cadence is extended to a bar line. A loop ends where the primer's pickup would come in.

    `bars` is the bar table (see `Score.bars`), and `pickup_ticks` is the duration of the primer's
    incomplete first bar, or 0.
    """
    (first_bar,) = get_bar_numbers(np.array([start]), bars)
    bar_numbers = first_bar + np.array([0, options.bars, options.bars + 1])
    first_bar_start, last_bar_start, last_bar_end = get_bar_starts(bar_numbers, bars).tolist()
    end: int = min(last_bar_start + start - first_bar_start, last_bar_end)
    if options.ending == "cadence":
        _, bar_end = get_bar_bounds(bars, end - 1)
        return bar_end
    if options.ending == "loop":
        _, bar_end = get_bar_bounds(bars, max(end - 1, start + pickup_ticks))
        return bar_end - pickup_ticks
    return end
