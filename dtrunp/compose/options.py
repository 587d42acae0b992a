"""Options of `generate`, `harmonize` and `fill`.

Each dataclass validates its fields and declares the command's flags. The `TypedDict` beside it
gives the same names to the function's keyword arguments, for editors and type checkers.
"""

from dataclasses import dataclass
from typing import TypedDict

from ..errors import InputError, require_range
from ..options import Options, option

MAX_TAKE_COUNT = 64
_MAX_CANDIDATE_COUNT = 256
_MAX_MIDI_PITCH = 127

# These change the sampling distribution or its result, which `exact` promises not to do.
_INCOMPATIBLE_WITH_EXACT = (
    "candidates",
    "temperature",
    "top_p",
    "memory",
    "key",
    "pitch_range",
    "ending",
    "voices",
)


@dataclass(frozen=True)
class SamplingOptions(Options):
    """The options of `fill`, which `generate` and `harmonize` also accept.

    Attributes:
        count: Number of takes (alternative results) to generate, from 1 to 64.
        candidates: Number of candidates sampled for each bar, from 1 to 256. The one with the
            lowest cost is kept; 1 samples without reranking.
        temperature: Sampling temperature, from 0.01 to 10. Lower values are more predictable.
        top_p: Nucleus sampling threshold, from 0.001 to 1: only the most probable tokens, up to
            this total probability, are sampled.
        memory: Weight of the short-term model, which predicts repetitions of the piece's earlier
            material, from 0 (off) to 2.
        key: A key such as "D" or "F#m". New notes are restricted to its scale, which for a minor
            key includes the leading note. None allows every pitch class.
        pitch_range: The lowest and the highest MIDI pitch of new notes, inclusive.
    """

    count: int = option(
        1, "Number of takes, written best first as NAME-1, NAME-2 and so on.", 1, MAX_TAKE_COUNT
    )
    candidates: int = option(
        24, "Number of candidates sampled per bar; the best is kept.", 1, _MAX_CANDIDATE_COUNT
    )
    temperature: float = option(0.9, "Sampling temperature; lower is more predictable.", 0.01, 10)
    top_p: float = option(
        0.98, "Sample only the most probable tokens, up to this total probability.", 0.001, 1
    )
    memory: float = option(0.7, "Weight of repeating the piece's themes, from 0 to 2.", 0, 2)
    key: str | None = option(
        None, "Restrict new notes to this key's scale, such as D or F#m.", metavar="KEY"
    )
    pitch_range: tuple[int, int] = option(
        (21, 108),
        "Lowest and highest MIDI pitch of new notes.",
        0,
        _MAX_MIDI_PITCH,
        flag="--range",
        separator="-",
        metavar="LOW-HIGH",
        shown="21-108",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.pitch_range) != 2:
            raise InputError(
                "`pitch_range` must be two numbers, the lowest and the highest pitch "
                f"(got {self.pitch_range})"
            )
        lowest, highest = self.pitch_range
        require_range("the highest pitch of `pitch_range`", highest, lowest, _MAX_MIDI_PITCH)


class SamplingKeywords(TypedDict, total=False):
    """The fields of `SamplingOptions`, as keyword arguments."""

    count: int
    candidates: int
    temperature: float
    top_p: float
    memory: float
    key: str | None
    pitch_range: tuple[int, int]


@dataclass(frozen=True)
class GenerateOptions(SamplingOptions):
    """The options of `generate`: those of `SamplingOptions`, and the following.

    Attributes:
        bars: Number of bars to generate, from 1 to 2,000.
        start: Start of the new notes, in quarters. None starts where the primer ends, or at 0
            without a primer. The model is not given primer notes from `start` on.
        ending: "open" just stops; "cadence" ends on the tonic chord, held for the last bar;
            "loop" leads back into the primer's opening.
        voices: Maximum number of simultaneous notes; 1 gives a melody. None sets no limit.
        keep_primer: Whether each take includes the primer.
        exact: Sample from the distribution that `evaluate` scores, with no reranking, truncation
            or conditioning. Of the other options, only `count`, `bars`, `start` and `keep_primer`
            may then differ from their defaults.
    """

    bars: int = option(16, "Number of bars to generate.", 1, 2000)
    start: float | None = option(
        None,
        "Start time of the new notes.",
        0,
        200_000,
        metavar="QUARTERS",
        shown="the end of the primer",
    )
    ending: str = option(
        "open",
        "open just stops; cadence ends on the tonic chord; loop leads back to the primer's start.",
        choices=("open", "cadence", "loop"),
    )
    voices: int | None = option(
        None, "Maximum number of simultaneous notes; 1 gives a melody.", 1, 128
    )
    keep_primer: bool = option(
        True,
        "Whether the output includes the primer.",
        flag="--keep-primer/--no-primer",
        shown="included",
    )
    exact: bool = option(
        False, "Sample the model's own distribution, with no reranking or constraints."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.exact:
            return
        for name in _INCOMPATIBLE_WITH_EXACT:
            value = getattr(self, name)
            if value != getattr(GenerateOptions, name):
                raise InputError(f"`exact` cannot be combined with `{name}` (got {value!r})")


class GenerateKeywords(SamplingKeywords, total=False):
    """The fields of `GenerateOptions`, as keyword arguments."""

    bars: int
    start: float | None
    ending: str
    voices: int | None
    keep_primer: bool
    exact: bool


@dataclass(frozen=True)
class HarmonizeOptions(SamplingOptions):
    """The options of `harmonize`: those of `SamplingOptions`, with the following differences.

    Attributes:
        candidates: Number of candidates sampled for each beat (not bar), from 1 to 256.
        memory: Weight of the short-term model, from 0 to 2. It is off by default.
        add: The parts to add: "choir" (alto, tenor and bass), "piano" (two hands), "bass", or
            "melody" (one line above the input).
    """

    candidates: int = option(
        16, "Number of candidates sampled per beat; the best is kept.", 1, _MAX_CANDIDATE_COUNT
    )
    memory: float = option(0.0, "Weight of repeating earlier patterns, from 0 to 2.", 0, 2)
    add: str = option(
        "choir",
        "Parts to add: choir is alto, tenor and bass; melody is one line above the input.",
        choices=("choir", "piano", "bass", "melody"),
    )


class HarmonizeKeywords(SamplingKeywords, total=False):
    """The fields of `HarmonizeOptions`, as keyword arguments."""

    add: str
