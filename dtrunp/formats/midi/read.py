"""Parsing a Standard MIDI File into a `Piece`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...arrays import Array, build_record_array
from ...errors import InputError
from ...music.drums import TRACK_NAME_REASON, is_drum_track, select_drums
from ...music.key import KeySignature
from ...music.piece import Piece, check_total_duration, get_note_order, group_rows_by_part
from ...music.pulse import detect_pulse
from ...music.time import TEMPO_DTYPE, Metre
from .contents import MAX_UNTERMINATED_QUARTERS, MidiContents, NoteTable, ProgramChange
from .drum_status import DRUM_REASON_LABELS, DrumReason
from .keyswitches import find_keyswitches
from .lyrics import find_syllable_ticks
from .smf import SmfDecoder

_PLACEHOLDER_TIME_SIGNATURE = (1, 4)  # some exporters write this when the metre is unknown
_VERBATIM_UNTERMINATED_QUARTERS = 1


def parse_midi(data: bytes, drums: Sequence[str] = (), *, verbatim: bool = False) -> Piece:
    """Return the piece in a Standard MIDI File, with drums separated and keyswitches removed.

    A damaged file gives the notes that can be decoded, and an entry in `Piece.warnings`. `drums`
    holds selectors for `select_drums`, which replace the guess from track names.

    With `verbatim`, no note depends on a later one: keyswitches and pitched notes of length 0 are
    kept, and a note with no note-off lasts one quarter.

    Raises:
        InputError: If `data` is not a MIDI file, exceeds a limit, or has no pitched notes.
    """
    decoder = SmfDecoder(data)
    contents = MidiContents(decoder.division, decoder.iter_tracks())
    no_notes_message = f"{decoder.damage} before any note" if decoder.damage else "no notes"
    if not contents.note_count:
        raise InputError(no_notes_message)

    table, drum_reasons = _classify_and_sort_notes(contents)
    if verbatim:
        table.notes["length"][~table.has_note_off] = _VERBATIM_UNTERMINATED_QUARTERS
    is_drum = drum_reasons != DrumReason.PITCHED
    syllable_ticks = find_syllable_ticks(contents.texts.values())
    piece = Piece(
        notes=table.notes[~is_drum],
        drums=table.notes[is_drum],
        why_drums=_label_drum_parts(table.notes[is_drum], drum_reasons[is_drum]),
        tempos=_build_tempo_map(contents),
        metres=_build_metres(contents),
        keys=_build_key_signatures(contents),
        programs=_find_part_programs(contents, table),
        track_names=tuple(contents.track_names),
        lyrics=np.unique(contents.convert_to_quarters(syllable_ticks)),
        end_marker=float(contents.convert_to_quarters([contents.end_tick])[0]),
    )
    piece = select_drums(piece, drums, keep_zero_length=True)
    if not verbatim:  # a drum hit may have no duration, but a pitched note may not
        piece = replace(piece, notes=piece.notes[piece.notes["length"] > 0])
    if not len(piece.notes):
        raise InputError(_describe_drums_only(piece) if len(piece.drums) else no_notes_message)
    check_total_duration(piece.notes)

    is_keyswitch = np.zeros(len(piece.notes), bool) if verbatim else find_keyswitches(piece.notes)
    warnings = _format_warnings(
        decoder.damage,
        unterminated_count=_count_common_notes(table.notes[~table.has_note_off], piece.notes),
        max_unterminated_quarters=_VERBATIM_UNTERMINATED_QUARTERS
        if verbatim
        else MAX_UNTERMINATED_QUARTERS,
        keyswitch_pitches=piece.notes["pitch"][is_keyswitch],
    )
    return detect_pulse(replace(piece, notes=piece.notes[~is_keyswitch], warnings=warnings))


def _count_common_notes(notes: Array, other_notes: Array) -> int:
    """Return how many rows of `notes` are also rows of `other_notes`."""
    return int(np.isin(notes, other_notes).sum()) if len(notes) else 0


def _describe_drums_only(piece: Piece) -> str:
    """Return the error message for a piece with no pitched notes, which names any guess."""
    if TRACK_NAME_REASON in piece.why_drums.values():
        return "only drums, to judge by its track names; `drums` none reads them as pitched"
    return "only drums"


def _classify_and_sort_notes(contents: MidiContents) -> tuple[NoteTable, Array]:
    """Return all notes, sorted as in a `Piece` with MPE zones merged, and each `DrumReason`."""
    notes, start_ticks, has_note_off = contents.build_note_table()
    setup = contents.channel_setup
    drum_reasons = setup.get_drum_reasons(start_ticks, notes["track"], notes["channel"])
    is_in_mpe_zone = setup.merge_mpe_zones(start_ticks, notes["track"], notes["channel"])
    drum_reasons[is_in_mpe_zone] = DrumReason.PITCHED  # a zone may include channel 10
    is_named_drum = _find_named_drums(contents, notes) & (drum_reasons == DrumReason.PITCHED)
    drum_reasons[is_named_drum] = DrumReason.TRACK_NAME
    order = get_note_order(notes)
    return NoteTable(notes[order], start_ticks[order], has_note_off[order]), drum_reasons[order]


def _find_named_drums(contents: MidiContents, notes: Array) -> Array:
    """Return a mask of the notes on tracks that are named as drums.

    If the first track has several channels, its name is the piece's title, and is ignored.
    """
    is_drum = np.zeros(len(notes), bool)
    if not any(contents.track_names):
        return is_drum
    has_title = len(np.unique(notes["channel"][notes["track"] == 0])) > 1
    for rows in group_rows_by_part(notes):
        track, channel = notes[["track", "channel"]][rows[0]].tolist()
        changes = contents.program_changes.get((track, channel))
        program = changes[0].program if changes else None
        if track > 0 or not has_title:
            is_drum[rows] = is_drum_track(contents.track_names[track], program)
    return is_drum


def _format_warnings(
    damage: str | None,
    unterminated_count: int,
    max_unterminated_quarters: int,
    keyswitch_pitches: Array,
) -> tuple[str, ...]:
    """Return a warning for each repair: file damage, missing note-offs, removed keyswitches."""
    warnings = []
    if damage:
        warnings.append(f"{damage}; the notes that could be read are kept")
    if unterminated_count:
        plural_suffix = "s" if max_unterminated_quarters > 1 else ""
        warnings.append(
            f"notes without a note-off: {unterminated_count}; "
            f"each lasts at most {max_unterminated_quarters} quarter{plural_suffix}"
        )
    if len(keyswitch_pitches):
        pitch_list = ", ".join(map(str, np.unique(keyswitch_pitches)))
        warnings.append(
            f"keyswitches removed: {len(keyswitch_pitches)}, at MIDI pitches {pitch_list}"
        )
    return tuple(warnings)


def _label_drum_parts(drums: Array, drum_reasons: Array) -> dict[str, str]:
    """Return why each part is drums, by "track:channel"; of several reasons, the last to appear."""
    rows = zip(
        drums["track"].tolist(), drums["channel"].tolist(), drum_reasons.tolist(), strict=True
    )
    distinct_rows = dict.fromkeys(rows)
    return {
        f"{track}:{channel}": DRUM_REASON_LABELS[reason] for track, channel, reason in distinct_rows
    }


def _find_part_programs(contents: MidiContents, table: NoteTable) -> dict[str, int]:
    """Return the program in effect at each part's first note, if any, by "track:channel"."""
    if not contents.program_changes:
        return {}
    programs = {}
    for rows in group_rows_by_part(table.notes):
        track, channel = table.notes[["track", "channel"]][rows[0]].tolist()
        first_note_tick = table.start_ticks[rows].min()
        changes = _list_program_changes(contents, track, channel)
        earlier_changes = [change for change in changes if change.tick <= first_note_tick]
        if earlier_changes:
            programs[f"{track}:{channel}"] = earlier_changes[-1].program
    return programs


def _list_program_changes(contents: MidiContents, track: int, channel: int) -> list[ProgramChange]:
    """Return a channel's program changes in time order: the track's, or else its whole port's."""
    if (track, channel) in contents.program_changes:
        return contents.program_changes[track, channel]
    setup = contents.channel_setup
    port = setup.get_port(track)
    port_changes = []
    for (other_track, other_channel), changes in contents.program_changes.items():
        if other_channel == channel and setup.get_port(other_track) == port:
            port_changes.extend(changes)
    return sorted(port_changes)


def _build_tempo_map(contents: MidiContents) -> Array:
    """Return sorted rows of `TEMPO_DTYPE`: (start in quarters, microseconds per quarter)."""
    ticks = sorted(contents.tempos)
    microseconds_per_quarter = [contents.tempos[tick] for tick in ticks]
    starts = contents.convert_to_quarters(ticks)
    return build_record_array(TEMPO_DTYPE, starts, microseconds_per_quarter)


def _build_metres(contents: MidiContents) -> tuple[Metre, ...]:
    """Return the time signatures in order, or none (unknown) if the file has only 1/4."""
    signatures = contents.time_signatures
    if all(signature == _PLACEHOLDER_TIME_SIGNATURE for signature in signatures.values()):
        return ()
    ticks = sorted(signatures)
    starts = contents.convert_to_quarters(ticks).tolist()
    return tuple(Metre(start, *signatures[tick]) for start, tick in zip(starts, ticks, strict=True))


def _build_key_signatures(contents: MidiContents) -> tuple[KeySignature, ...]:
    signatures = contents.key_signatures
    ticks = sorted(signatures)
    starts = contents.convert_to_quarters(ticks).tolist()
    return tuple(
        KeySignature(start, *signatures[tick]) for start, tick in zip(starts, ticks, strict=True)
    )
