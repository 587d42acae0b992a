"""Reducing a kern file to what affects its sound, and computing the time of each record.

Layout hints are removed because they take most of verovio's time, and some make it drop notes or
bar lines. Times are computed here because verovio's measure durations are wrong where a note is
held across a bar line.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ....errors import InputError
from ..values import TIME_DECIMALS, TIME_TOLERANCE, parse_leading_integer
from .spines import (
    KERN_SPINE,
    SPINE_END,
    SPINE_EXCHANGE,
    SPINE_PATHS,
    Spine,
    UntimedToken,
    apply_spine_paths,
    select_strophes,
)
from .tokens import (
    NULL_DATA,
    add_duration,
    convert_to_rest,
    parse_comment_words,
    parse_duration,
    parse_syllable,
    simplify_kern_token,
)

_DYNAMICS_SPINE = "**dynam"
_RHYTHM_SPINE = "**recip"
_LYRICS_SPINES = ("**text", "**silbe")
_IGNORED_SPINE = "**other"
_NULL_INTERPRETATION = "*"
_NULL_TOKENS = frozenset((NULL_DATA, _NULL_INTERPRETATION))
_UNMEASURED_NOTE_QUARTERS = 1.0  # in a file that gives no durations, such as plainchant

_KEPT_INTERPRETATION = re.compile(
    r"""\*(
        \*.*                # spine type
      | [-+^vx]             # spine path
      | M\d.*               # time signature
      | MM.*                # tempo
      | k\[.*               # key signature
      | [A-Ga-g][#-]*:.*    # key
      | clefX               # percussion clef
      | >[^[]*              # section label, but not an expansion list
      | (staff|part)\d.*    # staff or part number
      | I(?!Tr).*           # instrument, but not its transposition: kern is at sounding pitch
    )""",
    re.VERBOSE,
)
_SECTION_INTERPRETATION = re.compile(r"\*>(?:(?P<label>[^[]+)|\[(?P<expansion_list>.+)\])")

_REPEAT_END_SIGN = re.compile(r":[|!]")
_REPEAT_START_SIGN = re.compile(r"[|!]:")
# By (ends a repeat, starts a repeat).
_BAR_LINE_TOKENS = {
    (False, False): "=",
    (True, False): "=:|!",
    (False, True): "=!|:",
    (True, True): "=:|!|:",
}
_SAME_TIME_QUARTERS = 1e-6


@dataclass(slots=True)
class KernRecord:
    """A simplified record.

    Attributes:
        tokens: The tokens to pass to verovio.
        line_number: Its line in the file, from 1.
        time: Quarters from the start.
        bar_number: For a bar line, the number of the measure that it starts, if it has one.
        note_count: The number of notes that start in it.
        syllables: By column of a note, and then by verse, the syllable that starts on it.
        words: The directions that comments print just before it.
        warnings: What it contains that cannot be followed.
    """

    tokens: list[str]
    line_number: int
    time: float
    bar_number: int | None = None
    note_count: int = 0
    syllables: dict[int, dict[int, str]] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class KernSection(NamedTuple):
    """A section label such as "*>A", and its time in quarters."""

    start: float
    label: str


@dataclass
class KernScore:
    """A simplified kern file.

    Attributes:
        records: The records to pass to verovio.
        end_time: The time that follows the last data record, in quarters.
        sections: The labelled sections in written order. Music before the first has the label "".
        section_order: The labels in playing order, or empty if the file has no expansion list.
        is_truncated: Whether the file ends before its spines are terminated.
    """

    records: list[KernRecord] = field(default_factory=list)
    end_time: float = 0.0
    sections: list[KernSection] = field(default_factory=lambda: [KernSection(0.0, "")])
    section_order: list[str] = field(default_factory=list)
    is_truncated: bool = False


def simplify_kern(data: bytes) -> KernScore:
    """Return the sounding content of a kern file, with the time of each record.

    Raises:
        InputError: If `data` is not kern, has inconsistent spine counts, or holds several pieces.
    """
    lines = re.split("\r\n?|\n", data.decode("utf-8-sig", errors="replace"))
    builder = _ScoreBuilder()
    for line_number, line in enumerate(lines, 1):
        builder.line_number = line_number
        tokens = re.split("\t+", line.strip("\t "))
        if line.startswith("!"):
            builder.add_comment(tokens)
            continue
        if tokens == [""]:
            continue
        if not builder.spines:
            if builder.score.records:
                raise InputError(
                    f"a second piece starts at line {line_number}; put each piece in its own file"
                )
            if KERN_SPINE not in tokens:
                break
            builder.spines = [Spine(token, track) for track, token in enumerate(tokens)]
        if len(tokens) < len(builder.spines) and line_number == len(lines):
            break  # the file was cut within this line
        if len(tokens) != len(builder.spines):
            raise InputError(
                f"damaged: line {line_number} has {len(tokens)} spines, not {len(builder.spines)}"
            )
        if line.startswith("*"):
            builder.add_interpretation(tokens)
        elif line.startswith("="):
            builder.add_bar_line(tokens)
        else:
            builder.add_data(tokens)

    if not builder.score.records:
        raise InputError(
            "not a kern file: it does not start with **kern, or its spines are not tab-separated"
        )
    if builder.spines:
        builder.score.is_truncated = True
        builder.add_interpretation([SPINE_END] * len(builder.spines))
    return builder.score


class _ScoreBuilder:
    """Builds a `KernScore` record by record. `score.end_time` is the current time.

    Each `add_*` method takes the tokens of the record at `line_number`, one for each of the active
    `spines`.
    """

    def __init__(self) -> None:
        self.score = KernScore()
        self.spines: list[Spine] = []
        self.line_number = 0
        self._last_bar_line_time = 0.0
        self._has_durations = False  # whether any note or rest so far has given one
        self._pending_words: list[str] = []

    def add_comment(self, tokens: list[str]) -> None:
        """Keep the words that a comment prints, for the next bar line or data record."""
        self._pending_words += filter(None, map(parse_comment_words, tokens))

    def add_interpretation(self, tokens: list[str]) -> None:
        """Add an interpretation record, and apply its spine types, strophes, section and paths."""
        for token, spine in zip(tokens, self.spines, strict=True):
            if token.startswith("**"):
                spine.spine_type = token
            elif token in SPINE_PATHS:
                self._complete_untimed_token(spine)
        if tokens.count(SPINE_EXCHANGE) % 2:  # this would crash verovio
            raise InputError(f"damaged: line {self.line_number} has an unpaired {SPINE_EXCHANGE}")
        select_strophes(tokens, self.spines)
        self._record_section(tokens)
        kept_tokens = [
            token if _KEPT_INTERPRETATION.fullmatch(token) else _NULL_INTERPRETATION
            for token in tokens
        ]
        record = self._append_record(kept_tokens)
        self.spines = apply_spine_paths(tokens, self.spines)
        if not self.spines:
            self._attach_words(record)

    def add_bar_line(self, tokens: list[str]) -> None:
        """Add the same bar line to every spine; if they differ, verovio joins the measures."""
        self._last_bar_line_time = self.score.end_time
        ends_repeat = any(_REPEAT_END_SIGN.search(token) for token in tokens)
        starts_repeat = any(_REPEAT_START_SIGN.search(token) for token in tokens)
        record = self._append_record([_BAR_LINE_TOKENS[ends_repeat, starts_repeat]] * len(tokens))
        record.bar_number = parse_leading_integer(tokens[0].lstrip("="))
        self._attach_words(record)

    def add_data(self, tokens: list[str]) -> None:
        """Add a data record if it has a note or rest, and advance to the next note's end."""
        time = self.score.end_time
        is_onset = any(
            token != NULL_DATA and spine.spine_type in (KERN_SPINE, _RHYTHM_SPINE)
            for token, spine in zip(tokens, self.spines, strict=True)
        )
        if not is_onset:
            return
        # Sections are played as whole measures, so one that starts mid-bar needs a bar line.
        starts_section = self.score.sections[-1].start == time
        if self.score.section_order and starts_section and time > self._last_bar_line_time:
            self.add_bar_line(["="] * len(tokens))

        record = KernRecord([NULL_DATA] * len(tokens), self.line_number, time)
        takes_time = self._read_notes(tokens, record)
        self._read_dynamics_and_lyrics(tokens, record)
        if not _NULL_TOKENS.issuperset(record.tokens):
            self.score.records.append(record)
            self._attach_words(record)
        if takes_time:  # grace notes do not
            next_time = min(
                spine.end_time
                for spine in self.spines
                if spine.end_time > time + _SAME_TIME_QUARTERS
            )
            self.score.end_time = round(next_time, TIME_DECIMALS)

    def _read_notes(self, tokens: list[str], record: KernRecord) -> bool:
        """Put the notes and rests of `tokens` in `record`, and return whether any takes time.

        A note without a duration lasts until the next in its spine, as timed by a **recip spine.

        `tokens` has one entry per spine (column). This also updates each spine's `end_time` and
        `untimed_token`, and the note count and warnings of `record`.
        """
        takes_time = False
        has_rhythm_spine = any(spine.spine_type == _RHYTHM_SPINE for spine in self.spines)
        for column, (text, spine) in enumerate(zip(tokens, self.spines, strict=True)):
            if text == NULL_DATA or spine.spine_type not in (KERN_SPINE, _RHYTHM_SPINE):
                continue
            if spine.spine_type == _RHYTHM_SPINE:
                duration = None if "q" in text else parse_duration(text)
            else:
                self._complete_untimed_token(spine)
                token = simplify_kern_token(text)
                if spine.is_rejected:
                    token = convert_to_rest(token)
                record.tokens[column], duration, note_count = token
                record.note_count += note_count
                self._has_durations |= bool(duration)
                is_untimed = duration is None and (note_count or "r" in token.text)
                if is_untimed and (has_rhythm_spine or not self._has_durations):
                    spine.untimed_token = UntimedToken(len(self.score.records), column, record.time)
                    duration = None if has_rhythm_spine else _UNMEASURED_NOTE_QUARTERS
                elif is_untimed and note_count:
                    record.warnings.append("a note has no duration")
            if duration:
                if spine.end_time > record.time + TIME_TOLERANCE:
                    record.warnings.append(
                        "a note starts before the previous one in its spine ends"
                    )
                spine.end_time = record.time + duration
                takes_time = True
        return takes_time

    def _complete_untimed_token(self, spine: Spine) -> None:
        """End the spine's note that has no duration, if there is one, at the current time.

        The duration is written into its stored token. If it is 0, the token is marked as a grace
        note ("q").
        """
        if spine.untimed_token is None:
            return
        record_index, column, onset = spine.untimed_token
        spine.untimed_token = None
        tokens = self.score.records[record_index].tokens
        duration = self.score.end_time - onset
        tokens[column] = (
            add_duration(tokens[column], duration) if duration else f"{tokens[column]}q"
        )

    def _read_dynamics_and_lyrics(self, tokens: list[str], record: KernRecord) -> None:
        """Put dynamics and syllables in `record`.

        Each lyrics spine is a further verse for the nearest kern track on its left.
        """
        track = None
        note_column = None
        verse = 0
        for column, (token, spine) in enumerate(zip(tokens, self.spines, strict=True)):
            if spine.spine_type == KERN_SPINE:
                if spine.track != track:
                    track = spine.track
                    note_column = None
                    verse = 0
                if note_column is None and simplify_kern_token(record.tokens[column]).note_count:
                    note_column = column
            elif spine.spine_type == _DYNAMICS_SPINE:
                record.tokens[column] = token
            elif spine.spine_type in _LYRICS_SPINES:
                verse += 1
                if token != NULL_DATA and note_column is not None:
                    record.syllables.setdefault(note_column, {})[verse] = parse_syllable(token)

    def _attach_words(self, record: KernRecord) -> None:
        """Move the printed directions collected from preceding comments to `record.words`."""
        record.words = self._pending_words
        self._pending_words = []

    def _record_section(self, tokens: list[str]) -> None:
        """Record the first section label or expansion list. Only a file's first list is used."""
        matches = filter(None, map(_SECTION_INTERPRETATION.fullmatch, tokens))
        match = next(matches, None)
        if match is None:
            return
        if match["label"]:
            self.score.sections.append(KernSection(self.score.end_time, match["label"].strip()))
        elif not self.score.section_order:
            labels = [label.strip() for label in match["expansion_list"].split(",")]
            self.score.section_order = ["", *labels]

    def _append_record(self, tokens: list[str]) -> KernRecord:
        """Return an interpretation or bar line record, appended unless it holds only null tokens.

        Spines other than kern and dynamics are blanked. They cannot be removed, because the joins
        on either side of one would then be adjacent and merge into a single join.
        """
        kept_tokens = [
            token
            if spine.spine_type in (KERN_SPINE, _DYNAMICS_SPINE) or token in SPINE_PATHS
            else _make_blank_token(token)
            for token, spine in zip(tokens, self.spines, strict=True)
        ]
        record = KernRecord(kept_tokens, self.line_number, self.score.end_time)
        if not _NULL_TOKENS.issuperset(kept_tokens):
            self.score.records.append(record)
        return record


def _make_blank_token(token: str) -> str:
    """Return a token without content that is valid in the same type of record as `token`."""
    if token.startswith("**"):
        return _IGNORED_SPINE
    if token.startswith("*"):
        return _NULL_INTERPRETATION
    if token.startswith("="):
        return token
    return NULL_DATA
