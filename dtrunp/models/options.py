"""The settings of PPM (prediction by partial matching)."""

from dataclasses import dataclass
from typing import Any

from ..options import Options, drop_none_values, option

_ESCAPE_METHODS = ("a", "b", "c", "d", "x")
_MAX_ORDER = 1024
_MAX_BIAS = 32
_IDYOM_LTM_STM_BIAS = 7.0


@dataclass(frozen=True)
class PpmSettings(Options):
    """Settings for the `surprise` methods `ppm` and `idyom`.

    The short-term model (stm) learns from the piece that is being scored, and the long-term model
    (ltm) from the corpus. Each has one PPM model for each viewpoint. A setting of None takes the
    method's default, and one with an `stm_` or `ltm_` prefix overrides the one without.

    Attributes:
        memory: The models to use: "stm", "ltm" or "both". With a trailing "+", the long-term model
            also learns from the piece.
        viewpoints: The name of a viewpoint, or a tuple of names, such as "interval" or IDyOM's
            "cpint". "+" links viewpoints, as in "interval+ioi". A target (pitch, onset or duration)
            that none of them predicts keeps its default viewpoint.
        escape: The escape method: "a", "b", "c", "d" or "x". The default is "c", or "x" in the
            short-term model of `idyom`.
        exclusion: Whether an escape excludes the tokens that a longer context has predicted.
        update_exclusion: Whether a token is counted only in the contexts down to the one that
            predicted it. The default is False, or True in the short-term model of `idyom`.
        order: The maximum context length in notes, from 0 to 1024. The default is unbounded.
        bias: The exponent, from 0 to 32, with which low entropy is favoured when viewpoints are
            combined. 0 gives equal weights.
        stm_escape: `escape` for the short-term model.
        ltm_escape: `escape` for the long-term model.
        stm_order: `order` for the short-term model.
        ltm_order: `order` for the long-term model.
        stm_update_exclusion: `update_exclusion` for the short-term model.
        ltm_update_exclusion: `update_exclusion` for the long-term model.
        ltm_stm_bias: The exponent for combining the two models. The default is `bias`, or 7 in
            `idyom`.
        combination: The mean that combines distributions, "arithmetic" or "geometric". The default
            is arithmetic, or geometric in `idyom`.

    Raises:
        InputError: If a value is out of range or is not one of its choices.
    """

    memory: str = option(
        "both+",
        "PPM models to use: short-term (stm), long-term (ltm) or both. With +, the long-term "
        "model also learns from the piece.",
        choices=("stm", "ltm", "ltm+", "both", "both+"),
        flag="--ppm-model",
    )
    viewpoints: tuple[str, ...] | str = option(
        (),
        "Viewpoint to model, such as pitch, interval, scale-degree, ioi-ratio or duration; "
        "IDyOM's names also work. Link viewpoints with +.",
        flag="--viewpoint",
    )
    escape: str | None = option(
        None, "PPM escape method.", choices=_ESCAPE_METHODS, shown="c; x in idyom's stm"
    )
    exclusion: bool = option(
        True,
        "After an escape, exclude the tokens that a longer context predicted.",
        flag="--exclusion/--no-exclusion",
        shown="on",
    )
    update_exclusion: bool | None = option(
        None,
        "Count a token only in the contexts down to the one that predicted it.",
        flag="--update-exclusion/--no-update-exclusion",
        shown="off; on in idyom's stm",
    )
    order: int | None = option(
        None, "Maximum PPM context length, in notes.", 0, _MAX_ORDER, shown="unbounded"
    )
    bias: float = option(
        2.0, "Exponent that favours low entropy when viewpoints are combined.", 0, _MAX_BIAS
    )
    stm_escape: str | None = option(
        None, "Escape method of the short-term model.", choices=_ESCAPE_METHODS
    )
    ltm_escape: str | None = option(
        None, "Escape method of the long-term model.", choices=_ESCAPE_METHODS
    )
    stm_order: int | None = option(
        None, "Maximum context length of the short-term model.", 0, _MAX_ORDER
    )
    ltm_order: int | None = option(
        None, "Maximum context length of the long-term model.", 0, _MAX_ORDER
    )
    stm_update_exclusion: bool | None = option(
        None,
        "Update exclusion in the short-term model.",
        flag="--stm-update-exclusion/--no-stm-update-exclusion",
    )
    ltm_update_exclusion: bool | None = option(
        None,
        "Update exclusion in the long-term model.",
        flag="--ltm-update-exclusion/--no-ltm-update-exclusion",
    )
    ltm_stm_bias: float | None = option(
        None,
        "Exponent that favours low entropy when the two models are combined.",
        0,
        _MAX_BIAS,
        shown="--bias; 7 in idyom",
    )
    combination: str | None = option(
        None,
        "Mean that combines distributions.",
        choices=("arithmetic", "geometric"),
        shown="arithmetic; geometric in idyom",
    )

    def resolve_defaults(self, as_idyom: bool) -> "PpmSettings":
        """Return equivalent settings in a canonical form, which can be compared and saved.

        The method's defaults are filled in, and `viewpoints` is a tuple. `escape`, `order` and
        `update_exclusion` are None, because their values have moved to the `stm_` and `ltm_`
        fields.

        Args:
            as_idyom: Whether the method is `idyom` or `ppm`.
        """
        stm_update_exclusion = as_idyom if self.update_exclusion is None else self.update_exclusion
        resolved: dict[str, Any] = {
            "stm_escape": self.escape or ("x" if as_idyom else "c"),
            "ltm_escape": self.escape or "c",
            "stm_order": self.order,
            "ltm_order": self.order,
            "stm_update_exclusion": stm_update_exclusion,
            "ltm_update_exclusion": bool(self.update_exclusion),
            "ltm_stm_bias": _IDYOM_LTM_STM_BIAS if as_idyom else self.bias,
            "combination": "geometric" if as_idyom else "arithmetic",
        }
        resolved.update(drop_none_values(vars(self)))
        resolved.update(escape=None, order=None, update_exclusion=None)
        if isinstance(self.viewpoints, str):
            resolved["viewpoints"] = (self.viewpoints,)
        else:
            resolved["viewpoints"] = tuple(self.viewpoints)
        return PpmSettings(**resolved)
