"""`ReadOptions`: what the user says about a file, in place of what it states or omits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..formats import get_reader, read_file_bytes
from ..music.drums import select_drums
from ..music.piece import Origin, Piece, TrackSelector, find_parts
from ..music.time import COMMON_TIME, Metre, build_pickup_metre, check_pickup, parse_metre
from .reading import parse_bytes, read_piece

_UNKNOWN_METRE_WARNING = "the metre is unknown, so 4/4 follows the pickup; set it with `metre`"


def normalise_selectors(selectors: TrackSelector) -> tuple[str, ...]:
    """Return one part selector or several as a tuple of strings."""
    if isinstance(selectors, str | int):
        return (str(selectors),)
    return tuple(str(selector) for selector in selectors)


@dataclass(frozen=True)
class ReadOptions:
    """The user's `track`, `metre`, `drums` and `pickup` arguments.

    Attributes:
        tracks: Track numbers, "track:channel" pairs or track names to keep. Empty means all.
        metre: The metre that replaces the files' own, if any.
        drums: The selectors for `select_drums`. If there are none, drums are detected.
        pickup: The length of an incomplete first bar in quarters, 0 for none, or None to use the
            files' own.
    """

    tracks: tuple[str, ...] = ()
    metre: Metre | None = None
    drums: tuple[str, ...] = ()
    pickup: float | None = None

    @classmethod
    def from_arguments(
        cls,
        track: TrackSelector = (),
        metre: str | None = None,
        drums: TrackSelector = (),
        pickup: float | None = None,
    ) -> Self:
        """Parse a public function's arguments, or raise `InputError`."""
        parsed_metre = None if metre is None else parse_metre(metre)
        if pickup is not None:
            check_pickup(pickup, parsed_metre)
        return cls(normalise_selectors(track), parsed_metre, normalise_selectors(drums), pickup)

    @property
    def overrides_bars(self) -> bool:
        """Whether `metre` or `pickup` is set, either of which replaces the file's own bar lines."""
        return self.metre is not None or self.pickup is not None

    def to_settings(self, prefix: str = "") -> dict[str, Any]:
        """Return the arguments as JSON values, each under `prefix` plus its parameter's name."""
        settings = {
            "track": list(self.tracks),
            "metre": f"{self.metre.beats}/{self.metre.unit}" if self.metre else None,
            "drums": list(self.drums),
            "pickup": self.pickup,
        }
        return {prefix + name: value for name, value in settings.items()}

    def get_note_mask(self, piece: Piece) -> Array:
        """Return a boolean mask of the rows of `piece.notes` that `tracks` selects."""
        if not self.tracks:
            return np.ones(len(piece.notes), bool)
        parts = [part for selector in self.tracks for part in find_parts(piece, selector)]
        return piece.get_part_mask(parts)

    def parse_midi(self, data: bytes, path: Path | None = None) -> Piece:
        """Return the piece in a MIDI file's bytes, with `drums` applied.

        The parser needs `drums`, because keyswitches, the pulse and whether the file has any
        pitched notes depend on them. Only the result without `drums` is cached.
        """
        if not self.drums:
            return parse_bytes(data, path)
        from ..formats.midi.read import parse_midi  # imports mido, which is slow

        origin = Origin(path, data, drum_selectors=self.drums)
        return parse_midi(data, self.drums).attach_origin(origin)

    def bypasses_cache(self, path: Path) -> bool:
        """Return whether `path` is a MIDI file that must be parsed with `drums`, which is uncached.

        Such a file must be read by `read_file`, and not by `read_files`.
        """
        return bool(self.drums) and not get_reader(path).is_notation

    def read_file(self, path: Path) -> Piece:
        """Return the piece in a file. Pass it to `apply_to` to have all the options applied."""
        if self.bypasses_cache(path):
            return self.parse_midi(read_file_bytes(path), path)
        return read_piece(path)

    def apply_drums(self, piece: Piece) -> Piece:
        """Return `piece` with the parts that `drums` selects as drums.

        A piece that has its MIDI bytes is parsed again, and keeps its current metres. One to which
        the same selectors were already applied is returned unchanged.
        """
        origin = piece.origin
        if not self.drums or origin.drum_selectors == self.drums:
            return piece
        if not origin.data:
            selected = select_drums(piece, self.drums)
            return selected.attach_origin(Origin(origin.path, drum_selectors=self.drums))
        parsed = self.parse_midi(origin.data, origin.path)
        new_origin = parsed.origin._replace(has_original_metre=origin.has_original_metre)
        return replace(parsed, metres=piece.metres).attach_origin(new_origin)

    def apply_to(self, piece: Piece) -> Piece:
        """Return `piece` with the selected drums and tracks, and the overriding metre and pickup.

        The result keeps as much of the piece's origin as is still valid.
        """
        piece = self.apply_drums(piece)
        origin = piece.origin
        if self.tracks:
            piece = replace(piece, notes=piece.notes[self.get_note_mask(piece)])
            origin = Origin(origin.path)
        if self.overrides_bars:
            piece = self._override_bars(piece)
            origin = origin._replace(alignment=None, has_original_metre=False)
        return piece.attach_origin(origin) if origin.path or origin.data else piece

    def _override_bars(self, piece: Piece) -> Piece:
        """Return a copy of `piece` whose time signatures follow `metre` and `pickup`.

        A pickup becomes a short first bar with its own signature. Without `metre`, later metre
        changes remain; without `pickup`, the piece's own is kept, modulo the bar length.
        """
        stated_piece = replace(piece, metres=piece.metres or piece.stated_metres)
        metres = (self.metre,) if self.metre else stated_piece.metres_after_pickup
        if not metres:
            if not self.pickup:
                return replace(piece)  # a copy, which gets a new origin
            metres = (COMMON_TIME,)
            piece = replace(piece, warnings=(*piece.warnings, _UNKNOWN_METRE_WARNING))
        opening_metre, *later_metres = metres

        if self.pickup is None:
            pickup = piece.pickup % opening_metre.bar_quarters
        else:
            check_pickup(self.pickup, opening_metre)
            pickup = float(self.pickup)
        new_metres = [opening_metre._replace(start=pickup)]
        if pickup:
            new_metres.insert(0, build_pickup_metre(pickup))
        for metre in later_metres:
            if metre.start > pickup and metre.signature != new_metres[-1].signature:
                new_metres.append(metre)
        return replace(piece, metres=tuple(new_metres))
