"""Da capo, dal segno, coda and fine: recognising their words, and finding where each leads.

A da capo or dal segno is a *jump*. The music that it repeats is its *reprise*, which may end early
at an *exit*: "fine" or "to coda".
"""

import re
from typing import NamedTuple

from .written import END_OF_MEASURE, Measure, NavigationSign, Sign

# Unicode's and SMuFL's characters for navigation signs.
_WORDS_BY_GLYPH = str.maketrans(
    {
        "\U0001d109": " d s ", "\U0001d10a": " d c ", "\U0001d10b": " segno ",
        "\U0001d10c": " coda ", "\ue045": " d s ", "\ue046": " d c ", "\ue047": " segno ",
        "\ue048": " coda ", "\ue049": " coda ", "\ue04a": " segno ",
    }
)  # fmt: skip
_MARKUP_OR_PUNCTUATION = re.compile(r"<[^<>]*>|[\W_]")
_MAX_WORDS_LENGTH = 200
# The patterns below match lower-case words that are separated by single spaces.
_JUMP_WORDS = re.compile(
    r"""
    (?:(?P<section>\w+)\ )?
    (?:(?P<da_capo>d\ ?c|da\ ?capo)|(?:d\ ?s|dall?\ ?segno)(?:\ segno)?)
    (?:\ (?:ma\ )?senza\ rep\w*|\ senza\ rip\w*)?
    (?:\ (?:s?ino?\ |fino\ )?(?:al|alla|ad)\ ?
       (?:(?P<fine>fin|fine|finem)|(?P<coda>coda))(?:\ coda)?)?
    (?:\ e\ poi(?:\ la)?\ coda)?
    (?:\ (?:ma\ )?senza\ rep\w*|\ senza\ rip\w*)?
    """,
    re.VERBOSE,
)
# Other section names, as in "Osanna da capo", often refer to music that is not in the file.
_OPENING_SECTION_NAME = re.compile(r"m|m[ei]nuet\w*|scherzo|rond\w+")
_UNCLEAR_JUMP_WORDS = re.compile(r"\b(?:da ?capo|d?all? ?segno|d [cs])\b")
_SIGN_WORDS = {
    Sign.FINE: re.compile(r"(?:il )?fine?"),
    Sign.TO_CODA: re.compile(r"(?:to|al|alla|zur) coda(?: coda)?"),
    Sign.CODA: re.compile(r"coda(?: coda)?"),
    Sign.SEGNO: re.compile(r"segno"),
}
_JUMP_SIGNS = (Sign.DA_CAPO, Sign.DAL_SEGNO)
_OPENING_SIGNS = (Sign.REPEAT_START, Sign.SEGNO, Sign.CODA)
# In measures. Words are often printed near the bar line to which they apply, and in several parts.
_MAX_WORDS_DISTANCE = 2


class Jump(NamedTuple):
    """A jump, and the index of the measure at which its reprise starts."""

    mark: NavigationSign
    target: int


class Exit(NamedTuple):
    """An exit, and the index of its coda. If that is None, play resumes after the jump."""

    mark: NavigationSign
    target: int | None


def parse_navigation_words(words: str, time: float) -> list[NavigationSign]:
    """Return the mark that a printed direction such as "D.C. al Fine" stands for, if any.

    The list has at most one mark, at `time` quarters into its measure. Words that mention a jump in
    a non-standard form give `Sign.UNCLEAR_JUMP`.
    """
    plain_text = _MARKUP_OR_PUNCTUATION.sub(
        " ", words[:_MAX_WORDS_LENGTH].translate(_WORDS_BY_GLYPH)
    )
    text = " ".join(plain_text.lower().split())
    for sign, pattern in _SIGN_WORDS.items():
        if pattern.fullmatch(text):
            return [NavigationSign(sign, time, words=words)]

    match = _JUMP_WORDS.fullmatch(text)
    if match:
        section = match["section"]
        until = Sign.TO_CODA if match["coda"] else Sign.FINE if match["fine"] else None
        if section and not until and _OPENING_SECTION_NAME.fullmatch(section):
            until = Sign.FINE
        if until or not section:
            sign = Sign.DA_CAPO if match["da_capo"] else Sign.DAL_SEGNO
            return [NavigationSign(sign, time, words=words, until=until)]
    return (
        [NavigationSign(Sign.UNCLEAR_JUMP, time, words=words)]
        if _UNCLEAR_JUMP_WORDS.search(text)
        else []
    )


def starts_new_movement(measures: list[Measure], index: int) -> bool:
    """Return whether the bar numbers restart at measure `index`.

    MusicXML has no other boundary between the movements in one file.
    """
    if index == 0:
        return True
    previous, current, *following = (
        measure.number or 0 for measure in measures[index - 1 : index + 2]
    )
    return current <= 1 and current < previous and all(number <= 2 for number in following)


class JumpTable:
    """The jumps and exits of a movement. It adds a warning to each measure whose jump it omits.

    Attributes:
        jumps: By the index of the measure after which each is taken.
        exits: Likewise.
    """

    def __init__(self, measures: list[Measure]) -> None:
        """Resolve the da capo, dal segno, fine and coda marks of `measures`, in written order."""
        self.jumps: dict[int, Jump] = {}
        self.exits: dict[int, list[Exit]] = {}
        self._measures = measures
        self._navigation_signs: dict[Sign, dict[int, NavigationSign]] = {
            sign: {} for sign in Sign
        }  # by measure index
        for index, measure in enumerate(measures):
            # An encoded mark overrides the words that it accompanies.
            for mark in sorted(measure.navigation_signs, key=lambda mark: not mark.words):
                self._add_mark(index, mark)

        previous_jump_index = -1
        for index, mark in self._list_jump_signs():
            self._add_jump(index, mark, previous_jump_index)
            previous_jump_index = index
        for index, mark in self._navigation_signs[Sign.FINE].items():
            self.exits.setdefault(index, []).append(Exit(mark, None))
        for index, mark in self._navigation_signs[Sign.TO_CODA].items():
            later_indices = range(index + 1, len(measures))
            coda_index = self._find_mark(Sign.CODA, later_indices, mark.label)
            self.exits.setdefault(index, []).append(Exit(mark, coda_index))

    def _add_mark(self, index: int, mark: NavigationSign) -> None:
        """Store `mark` under its sign and measure `index`, replacing any earlier one there.

        It inherits that one's `until` (fine or to coda) if it has none. A segno at the right bar
        line is stored under the next measure.
        """
        if mark.sign is Sign.SEGNO and mark.time == END_OF_MEASURE:
            index += 1
        earlier_mark = self._navigation_signs[mark.sign].get(index)
        if earlier_mark and not mark.until:
            mark = mark._replace(until=earlier_mark.until)
        self._navigation_signs[mark.sign][index] = mark

    def _list_jump_signs(self) -> list[tuple[int, NavigationSign]]:
        """Return (index of the measure after which it is taken, mark) for each jump.

        A mark inferred from printed words is omitted if one with higher precedence is within
        `_MAX_WORDS_DISTANCE` measures.
        """
        signs_by_index = dict(self._navigation_signs[Sign.UNCLEAR_JUMP])
        for sign in _JUMP_SIGNS:
            for index, mark in self._navigation_signs[sign].items():
                if index not in signs_by_index or signs_by_index[index].words:
                    signs_by_index[index] = mark

        def get_precedence(index: int) -> tuple[bool, bool, int]:
            """Rank encoded marks above printed words, then clear above unclear, then by index."""
            mark = signs_by_index[index]
            return not mark.words, mark.sign in _JUMP_SIGNS, index

        selected_signs = []
        for index, mark in sorted(signs_by_index.items()):
            nearby = range(index - _MAX_WORDS_DISTANCE, index + _MAX_WORDS_DISTANCE + 1)
            if not mark.words or index == max(signs_by_index.keys() & nearby, key=get_precedence):
                selected_signs.append((self._find_jump_index(index, mark), mark))
        return selected_signs

    def _find_jump_index(self, index: int, mark: NavigationSign) -> int:
        """Return the measure after which a jump that is marked in measure `index` is taken.

        Long words often start a little before the repeat sign that ends their section.
        """
        if not mark.words or mark.until is Sign.TO_CODA:
            return index
        for later_index in range(index, index + _MAX_WORDS_DISTANCE + 1):
            starts_section = any(
                later_index in self._navigation_signs[sign] for sign in _OPENING_SIGNS
            )
            if starts_section and later_index > index:
                break
            repeat_end = self._navigation_signs[Sign.REPEAT_END].get(later_index)
            if repeat_end and repeat_end.time > 0:
                is_same_ending = (
                    self._measures[later_index].ending_passes == self._measures[index].ending_passes
                )
                return later_index if is_same_ending else index
        return index

    def _add_jump(self, index: int, mark: NavigationSign, previous_jump_index: int) -> None:
        """Add the da capo or dal segno after measure `index` to `jumps`, or else add a warning.

        It is omitted if its target is unclear or missing, or if its words name a "fine" or "to
        coda" that is missing. `previous_jump_index` is the measure of the preceding jump, or -1.
        """
        description = f'"{mark.words}"' if mark.words else "a dal segno"
        warnings = self._measures[index].warnings
        if mark.sign is Sign.UNCLEAR_JUMP:
            warnings.append(f"{description} is not followed, because its target is unclear")
            return
        if mark.sign is Sign.DAL_SEGNO:
            target = self._find_mark(Sign.SEGNO, range(index, -1, -1), mark.label)
        else:
            target = self._find_da_capo_target(index, previous_jump_index)
        if target is None:
            warnings.append(f"{description} is not followed, because no segno precedes it")
            return

        self._infer_to_coda(mark, target, index)
        reprise = range(target, index + 1)
        if mark.words and mark.until and self._find_mark(mark.until, reprise) is None:
            exit_name = "Fine" if mark.until is Sign.FINE else "coda sign"
            warnings.append(f"{description} is not followed, because no {exit_name} precedes it")
            return
        self.jumps[index] = Jump(mark, target)

    def _find_da_capo_target(self, index: int, previous_jump_index: int) -> int:
        """Return the index of the measure to which the da capo in measure `index` returns.

        This starts the movement that contains the last "fine" or "to coda" since the measure
        `previous_jump_index`, or else the da capo itself. The two differ if a trio's bar numbers
        restart.
        """
        candidates = range(index - 1, previous_jump_index, -1)
        exit_indices = [self._find_mark(sign, candidates) for sign in (Sign.FINE, Sign.TO_CODA)]
        target = max((found for found in exit_indices if found is not None), default=index)
        while not starts_new_movement(self._measures, target):
            target -= 1
        return target

    def _infer_to_coda(self, jump_mark: NavigationSign, target: int, index: int) -> None:
        """Relabel the last coda sign in measures `target` to `index`, inclusive, as "to coda".

        These are the measures that `jump_mark` repeats. It applies only if they have no "to coda",
        and either a coda follows them or the jump says "al coda".
        """
        reprise = range(index, target - 1, -1)
        sign_index = self._find_mark(Sign.CODA, reprise)
        if sign_index is None or self._find_mark(Sign.TO_CODA, reprise) is not None:
            return
        has_coda = self._find_mark(Sign.CODA, range(index + 1, len(self._measures))) is not None
        if has_coda or jump_mark.until is Sign.TO_CODA:
            mark = self._navigation_signs[Sign.CODA].pop(sign_index)
            self._navigation_signs[Sign.TO_CODA][sign_index] = mark._replace(sign=Sign.TO_CODA)

    def _find_mark(self, sign: Sign, indices: range, label: str = "") -> int | None:
        """Return the first of `indices` that has `sign`, preferring a mark with `label`."""
        navigation_signs = self._navigation_signs[sign]
        found = [index for index in navigation_signs if index in indices]
        labelled = [index for index in found if label and navigation_signs[index].label == label]
        return min(labelled or found, key=indices.index, default=None)
