import numpy as np
import pytest

from dtrunp import InputError
from dtrunp.music.time import (
    BAR_DTYPE,
    Metre,
    build_opening_metres,
    get_bar_bounds,
    get_bar_numbers,
    get_bar_starts,
    merge_split_bars,
)

BARS = np.array([(48, 144), (336, 192)], BAR_DTYPE)  # a pickup, two bars of 3/4, then 4/4


def test_bar_numbers_account_for_pickup_and_metre_change():
    ticks = np.array([0, 48, 191, 192, 336, 528])
    assert get_bar_numbers(ticks, BARS).tolist() == [0, 1, 1, 2, 3, 4]
    assert get_bar_starts(np.arange(5), BARS).tolist() == [-96, 48, 192, 336, 528]
    assert get_bar_bounds(BARS, 335) == (192, 336)


def test_unknown_metre_counts_as_common_time():
    assert get_bar_bounds(BARS[:0], 200) == (192, 384)


@pytest.mark.parametrize(
    ("changes", "is_split_bar"),
    [
        ([(8, 2, 4), (12, 4, 4)], True),
        ([(8, 3, 4), (11, 1, 4), (12, 4, 4)], True),
        ([(8, 2, 4), (10, 4, 4)], False),
        ([(8, 3, 4), (11, 1, 4), (12, 2, 2)], False),
    ],
)
def test_only_split_bars_are_merged(changes, is_split_bar):
    metres = (Metre(0, 4, 4), *(Metre(*change) for change in changes))
    assert merge_split_bars(metres) == (metres[:1] if is_split_bar else metres)


def test_pickup_becomes_short_opening_metre():
    assert build_opening_metres("3/4", 1.5) == (Metre(0, 3, 8), Metre(1.5, 3, 4))


@pytest.mark.parametrize("pickup", [-1, 3, 1 / 3, np.nan, np.inf])
def test_invalid_pickup_is_rejected(pickup):
    with pytest.raises(InputError, match="`pickup`"):
        build_opening_metres("3/4", pickup)
