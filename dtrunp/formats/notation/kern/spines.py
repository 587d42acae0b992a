"""The state of kern spines, through splits, joins and alternative readings."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

KERN_SPINE = "**kern"
SPINE_END = "*-"
_SPINE_ADD = "*+"
_SPINE_SPLIT = "*^"
_SPINE_JOIN = "*v"
SPINE_EXCHANGE = "*x"
SPINE_PATHS = (SPINE_END, _SPINE_ADD, _SPINE_SPLIT, _SPINE_JOIN, SPINE_EXCHANGE)

# A *strophe* is a passage whose subspines are alternatives, each labelled "*S/name".
_STROPHE_LABEL_PREFIX = "*S/"
_STROPHE_ENDS = ("*S/fin", "*S-", "*Xstrophe")
_PREFERRED_STROPHE = "*S/corr"
_OSSIA_STROPHE = "*S/ossia"


class UntimedToken(NamedTuple):
    """The position and onset of a note or rest that lasts until the next one in its spine."""

    record_index: int
    column: int
    onset: float


@dataclass
class Spine:
    """An active spine.

    Attributes:
        spine_type: Its exclusive interpretation, such as "**kern".
        track: Shared by the subspines into which one spine has split.
        end_time: When its last note or rest ends.
        is_rejected: Whether it holds an alternative reading that is not played.
        untimed_token: Its last token, if that is waiting for a duration.
    """

    spine_type: str
    track: int
    end_time: float = 0.0
    is_rejected: bool = False
    untimed_token: UntimedToken | None = None


def select_strophes(tokens: list[str], spines: list[Spine]) -> None:
    """Set `is_rejected` on the `spines` (columns) whose alternative reading is not played.

    `tokens` has one interpretation per spine; "*S/name" labels a reading. In each track, a
    correction is preferred, and otherwise the first reading that is not an ossia. A token that ends
    the alternatives clears the flag.
    """
    readings_by_track = defaultdict[int, list[tuple[str, Spine]]](list)
    for token, spine in zip(tokens, spines, strict=True):
        if token in _STROPHE_ENDS:
            spine.is_rejected = False
        elif token.startswith(_STROPHE_LABEL_PREFIX):
            readings_by_track[spine.track].append((token, spine))
    for readings in readings_by_track.values():
        labels = [label for label, _ in readings if label != _OSSIA_STROPHE]
        chosen_labels = [_PREFERRED_STROPHE] if _PREFERRED_STROPHE in labels else labels[:1]
        for label, spine in readings:
            spine.is_rejected = label not in chosen_labels


def apply_spine_paths(tokens: list[str], spines: list[Spine]) -> list[Spine]:
    """Return the spines after a record's joins, splits, additions, ends and exchanges."""
    next_spines: list[Spine] = []
    exchanged_columns = []
    previous_token = ""
    for token, spine in zip(tokens, spines, strict=True):
        if token == _SPINE_JOIN and previous_token == _SPINE_JOIN:
            joined_spine = next_spines[-1]
            joined_spine.end_time = max(joined_spine.end_time, spine.end_time)
            joined_spine.is_rejected &= spine.is_rejected
        elif token != SPINE_END:
            if token == SPINE_EXCHANGE:
                exchanged_columns.append(len(next_spines))
            next_spines.append(spine)
            if token == _SPINE_SPLIT:
                next_spines.append(replace(spine, untimed_token=None))
            elif token == _SPINE_ADD:
                track = 1 + max(other.track for other in spines + next_spines)
                next_spines.append(Spine(spine.spine_type, track, spine.end_time))
        previous_token = token
    for left, right in zip(exchanged_columns[::2], exchanged_columns[1::2], strict=False):
        next_spines[left], next_spines[right] = next_spines[right], next_spines[left]
    return next_spines
