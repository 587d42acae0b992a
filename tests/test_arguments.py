"""Every public parameter rejects a value of the wrong type, by name, before any work is done."""

import dataclasses
import inspect
import math
import typing
from fractions import Fraction

import numpy as np
import pytest

import dtrunp
from dtrunp import InputError, Piece
from dtrunp.options import Options

from .support.midi import list_notes, make_random_melody

EXPORTS = {name: getattr(dtrunp, name) for name in dir(dtrunp)}
METHODS = [
    Piece.from_notes,
    dtrunp.Model.start,
    dtrunp.Model.save,
    dtrunp.State.observe,
    dtrunp.State.predict,
]
CALLABLES = METHODS + [
    member
    for member in EXPORTS.values()
    if inspect.isfunction(member) or (inspect.isclass(member) and issubclass(member, Options))
]


def list_invalid_values(annotation):
    members = typing.get_args(annotation) or (annotation,)
    if typing.get_origin(annotation) is tuple:
        return [object(), None, 1, "12", (1.5, 2), (None, 2), (True, 2)]
    values = [object(), math.nan, np.float32("inf"), b"bytes", {"key": 1}]
    for accepted_types, value in [
        ({type(None)}, None),
        ({bool}, True),
        ({float}, 2.5),
        ({float}, np.float64(2)),
        ({int, float}, 2),
        ({str}, "text"),
    ]:
        if accepted_types.isdisjoint(members):
            values.append(value)
    return values


@pytest.mark.parametrize("function", CALLABLES, ids=lambda function: function.__qualname__)
def test_every_parameter_rejects_other_types_by_name(function):
    parameters = inspect.signature(function, eval_str=True, locals=EXPORTS).parameters
    for name, parameter in parameters.items():
        # `vector` is any array-like, which `generate` converts and checks itself.
        if name in ("self", "vector") or parameter.kind is parameter.VAR_KEYWORD:
            continue
        for value in list_invalid_values(parameter.annotation):
            with pytest.raises(InputError, match=f"`{name}` must be"):
                function(**{name: value})


def test_type_error_names_the_accepted_types_and_the_value():
    piece = make_random_melody(0)
    with pytest.raises(
        TypeError, match=r"`bars` must be a whole number or a list of those, not 2\.5"
    ):
        dtrunp.fill(piece, 2.5)
    with pytest.raises(TypeError, match="`ending` must be a string, not None"):
        dtrunp.generate(ending=None)
    with pytest.raises(TypeError, match=r"`paths` must be .*a Piece.* but it includes 3"):
        dtrunp.inspect([piece, 3])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"threads": 0}, "`threads` must be at least 1, not 0"),
        ({"device": "gpu"}, "`device` must be one of cpu, cuda, not 'gpu'"),
        ({"folder": ""}, "`folder` must not be an empty string"),
        ({"folder": "a\0b"}, "`folder` must not contain a null character"),
    ],
)
def test_shared_parameters_are_checked_even_where_they_are_unused(keywords, message):
    with pytest.raises(InputError, match=message):
        dtrunp.reproduce("recall", **keywords)


@pytest.mark.parametrize("number_type", [np.uint8, np.int8, np.float16, float, Fraction])
def test_state_gives_the_same_prediction_for_any_number_type(number_type):
    def predict_next_note(convert):
        state = dtrunp.load_model("melody").start(metre="4/4")
        for onset, pitch in (0, 60), (6, 64), (12, 67):
            state.observe(convert(onset), convert(6), convert(pitch))
        return state.predict(convert(18))

    expected = predict_next_note(int)
    actual = predict_next_note(number_type)
    assert actual.onset == 18
    np.testing.assert_array_equal(actual.pitch, expected.pitch)


@pytest.mark.parametrize(
    ("column", "value"),
    [("pitch", 130), ("velocity", 0), ("channel", 17), ("onset", -1), ("length", math.nan)],
)
def test_edited_piece_with_invalid_value_is_neither_read_nor_saved(tmp_path, column, value):
    piece = Piece.from_notes([(0, 1, 60), (1, 1, 62)])
    piece.notes[column][1] = value
    message = rf"the {column} of `notes`\[1\] must be .* not {value}"
    with pytest.raises(InputError, match=message):
        dtrunp.save_piece(piece, tmp_path / "a.mid")
    with pytest.raises(InputError, match=message):
        dtrunp.read(piece)
    assert not list(tmp_path.iterdir())


def test_edited_piece_is_sorted():
    piece = make_random_melody(0)
    reversed_piece = dataclasses.replace(piece, notes=piece.notes[::-1])
    assert list_notes(dtrunp.read(reversed_piece)) == list_notes(piece)


def test_mean_information_content_names_an_unknown_target():
    result = dtrunp.surprise(make_random_melody(0), method="ppm")
    with pytest.raises(InputError, match="`target` must be one of pitch, onset, not 'duration'"):
        result.bits_per_note("duration")
