"""The keyword types of the public functions must stay in step with their options."""

from typing import get_type_hints

import pytest

from dtrunp.compose import options


@pytest.mark.parametrize(
    ("options_class", "keywords_class"),
    [
        (options.SamplingOptions, options.SamplingKeywords),
        (options.GenerateOptions, options.GenerateKeywords),
        (options.HarmonizeOptions, options.HarmonizeKeywords),
    ],
)
def test_keywords_have_the_names_and_types_of_the_options(options_class, keywords_class):
    assert get_type_hints(keywords_class) == get_type_hints(options_class)
    assert not keywords_class.__required_keys__
