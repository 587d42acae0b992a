import math
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import pytest

from dtrunp import InputError
from dtrunp.options import Options, normalise_arguments, option


@dataclass(frozen=True)
class ExampleOptions(Options):
    count: int = option(1, "A count.", 1, 10)
    rate: float | None = option(None, "A rate.", 0)
    periods: tuple[int, ...] = option((), "Periods.", 1)
    mode: str | None = option(None, "A mode.", choices=("fast", "exact"))
    path: str | None = option(None, "A path.")


def test_options_convert_values_to_built_in_types():
    options = ExampleOptions(np.int8(3), np.float32(0.5), range(1, 3), "fast", Path("a.mid"))
    assert astuple(options) == (3, 0.5, (1, 2), "fast", "a.mid")
    assert [type(value) for value in astuple(options)] == [int, float, tuple, str, str]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"count": 11}, "`count` must be between 1 and 10, not 11"),
        ({"rate": math.nan}, "`rate` must be a finite number, not nan"),
        ({"rate": math.inf}, "`rate` must be a finite number, not inf"),
        ({"periods": [1, 0]}, "`periods` must be at least 1, not 0"),
        ({"mode": "slow"}, "`mode` must be one of fast, exact, not 'slow'"),
    ],
)
def test_options_reject_values_outside_range_or_choices(keywords, message):
    with pytest.raises(InputError, match=message):
        ExampleOptions(**keywords)


def test_integer_option_rejects_float():
    with pytest.raises(TypeError, match="`count` must be a whole number"):
        ExampleOptions(count=2.0)


def test_normalise_arguments_converts_and_checks_keywords():
    @normalise_arguments
    def get_arguments(*, seed: int = 0, bars: tuple[int, ...] = ()):
        return seed, bars

    assert repr(get_arguments(seed=np.int64(5), bars=np.arange(2))) == "(5, (0, 1))"
    with pytest.raises(InputError, match="`seed` must be between"):
        get_arguments(seed=-1)
    with pytest.raises(TypeError, match="`seed` must be a whole number"):
        get_arguments(seed=0.5)
