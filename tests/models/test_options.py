"""How `PpmSettings` resolves its defaults."""

import pytest

from dtrunp.models.options import PpmSettings


@pytest.mark.parametrize(
    ("as_idyom", "expected"),
    [(False, ("c", False, 2.0, "arithmetic")), (True, ("x", True, 7.0, "geometric"))],
)
def test_defaults_depend_on_the_method(as_idyom, expected):
    settings = PpmSettings().resolve_defaults(as_idyom)
    assert (settings.ltm_escape, settings.ltm_update_exclusion) == ("c", False)
    assert expected == (
        settings.stm_escape,
        settings.stm_update_exclusion,
        settings.ltm_stm_bias,
        settings.combination,
    )


def test_prefixed_setting_overrides_the_shared_one_and_equivalent_settings_are_equal():
    shared = PpmSettings(viewpoints="interval", order=3, stm_order=0, escape="a")
    explicit = PpmSettings(
        viewpoints=("interval",), ltm_order=3, stm_order=0, ltm_escape="a", stm_escape="a"
    )
    resolved = shared.resolve_defaults(False)
    assert (resolved.order, resolved.stm_order, resolved.ltm_order) == (None, 0, 3)
    assert resolved == explicit.resolve_defaults(False)
