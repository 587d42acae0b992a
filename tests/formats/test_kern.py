"""Kern's own constructs: signifier order, rhythm spines, strophes, lyrics and truncation."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.errors import InputError
from dtrunp.formats.notation.kern import convert
from dtrunp.formats.notation.read import parse_kern
from dtrunp.formats.notation.toolkit import VerovioError

from ..support.scores import format_step_names, list_exact_notes, parse_kern_spine


def parse_records(*records):
    """Return the piece in records whose tokens are separated by spaces."""
    return parse_kern("".join(f"{record}\n" for record in records).replace(" ", "\t").encode())


@settings(max_examples=25, derandomize=True)
@given(st.permutations(["4", ".", ".", "cc#", "L", "("]))
def test_order_of_signifiers_does_not_change_a_note(signifiers):
    piece = parse_kern_spine(f"**kern *M2/4 {''.join(signifiers)} 16d = 2e == *-")
    assert list_exact_notes(piece) == [(0, 1.75, 73), (1.75, 0.25, 62), (2, 2, 64)]


def test_rational_duration_can_exceed_a_bar():
    piece = parse_records("**kern **kern", "*M4/4 *M4/4", "1%3C 1c", "= =", ". 0d", "*- *-")
    assert list_exact_notes(piece) == [(0, 12, 48), (0, 4, 60), (4, 8, 62)]


def test_rhythm_spine_times_notes_that_have_no_duration():
    piece = parse_records(
        "**recip **kern **kern", "*M2/4 *M2/4 *M2/4", "8. C c", "16 . d", "4 r e", "= = =",
        "2 G f", "*- *- *-",
    )  # fmt: skip
    assert list_exact_notes(piece) == [
        (0, 1, 48), (0, 0.75, 60), (0.75, 0.25, 62), (1, 1, 64), (2, 2, 55), (2, 2, 65),
    ]  # fmt: skip


def test_notes_in_a_file_without_durations_are_quarters():
    piece = parse_kern_spine("**kern c d = e *-")
    assert list_exact_notes(piece) == [(0, 1, 60), (1, 1, 62), (2, 1, 64)]


@pytest.mark.parametrize(
    ("labels", "expected_step"),
    [("*S/sic *S/corr", "E"), ("*S/1 *S/2", "D"), ("*S/ossia *", "E"), ("* *S/ossia", "D")],
)
def test_one_reading_of_a_strophe_is_played(labels, expected_step):
    piece = parse_records(
        "**kern", "*M2/4", "4c", "*strophe", "*^", labels, "4d 4e", "*S/fin *S/fin", "*v *v",
        "*S-", "=", "*^", "2f 2a", "*v *v", "*-",
    )  # fmt: skip
    assert format_step_names(piece) == f"C{expected_step}FA"
    assert piece.warnings == ()


def test_file_cut_at_any_line_is_reported_as_truncated():
    records = ["**kern **kern", "*M2/4 *M2/4", "=1 =1", "2C 4c", ". 4d", "=2 =2", "2G 2e", "== =="]
    assert parse_records(*records, "*- *-").warnings == ()
    for record_count in range(1, 4):
        with pytest.raises(InputError, match="truncated before any note"):
            parse_records(*records[:record_count])
    for record_count in range(4, len(records) + 1):
        (warning,) = parse_records(*records[:record_count]).warnings
        assert warning.startswith("bar 1: truncated" if record_count < 7 else "bar 2: truncated")


def test_file_cut_within_a_line_keeps_the_earlier_records():
    piece = parse_kern(b"**kern\t**kern\n4c\t4e\n4d")
    assert format_step_names(piece) == "CE"
    assert "truncated" in piece.warnings[0]


def test_missing_section_in_an_expansion_list_is_reported():
    piece = parse_kern_spine("**kern *>[A,B,A] *M4/4 *>A 1c == *-")
    assert piece.warnings == ("bar 1: the expansion list names a section that is missing",)


def test_lyrics_spines_are_verses_of_the_staff_on_their_left():
    piece = parse_records(
        "**kern **kern **text **text", "*M2/4 *M2/4 * *", "2C 4c Ky- Chri-", ". 4d -rie -ste",
        "=:|! =:|! =:|! =:|!", "*- *- *- *-",
    )  # fmt: skip
    assert list(piece.syllables) == [(0, "Ky", 1), (1, "rie ", 1), (2, "Chri", 1), (3, "ste ", 1)]


def test_overlapping_notes_in_a_spine_are_reported():
    piece = parse_records("**kern **kern", "=4 =4", "4c 2d", "4d 4e", "*- *-")
    assert piece.warnings == ("bar 4: a note starts before the previous one in its spine ends",)


def test_refusal_cites_the_line_of_the_file_and_not_of_the_simplified_text(monkeypatch):
    def refuse_text(text, source_format):
        raise VerovioError(f"error on line {text.split().index('4d') + 1}")

    monkeypatch.setattr(convert, "convert_to_mei", refuse_text)
    with pytest.raises(InputError, match="error on line 5"):
        parse_kern_spine("!!!comment **kern *clefG2 4c 4d *-")
