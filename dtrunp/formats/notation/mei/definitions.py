"""Tracking MEI's score and staff definitions: instruments, defaults, keys and time signatures."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ....music.instruments import find_program_by_name
from ..values import STEP_SEMITONES, is_valid_program, parse_number
from ..written import KeyVote, TimeSignature
from ..xml_files import Element, extract_text
from .pitches import build_key_alterations, convert_accidental, parse_tuning

_TIME_SIGNATURE_SYMBOLS = {"common": TimeSignature(4, 4), "cut": TimeSignature(2, 2)}
_KEY_SIGNATURE = re.compile(r"(?P<count>\d+)(?P<accidental>[sf]?)")  # "3f" is three flats
# A <scoreDef>, <staffDef> or <layerDef> may have these. The innermost applies.
_DEFAULT_ATTRIBUTES = ("dur.default", "oct.default", "num.default", "numbase.default", "trans.semi")


@dataclass
class StaffSettings:
    """The current settings of a staff.

    Attributes:
        name: The first label given to the staff or its group.
        program: The first General MIDI program given, from 0, or None.
        sharps: The written key signature, negative for flats; None if absent or non-standard.
        mode: The key's mode, or "" if unspecified.
        key_alterations: The semitones that the key signature adds, by natural pitch class.
        defaults: The values of `_DEFAULT_ATTRIBUTES` that have been given.
        layer_defaults: By layer number, those that a <layerDef> overrides.
        tuning: For tablature, the pitch of each open course, from 1.
        is_drum_staff: Whether it has a percussion clef or a single line.
    """

    name: str = ""
    program: int | None = None
    sharps: int | None = None
    mode: str = ""
    key_alterations: dict[int, int] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    layer_defaults: dict[str, dict[str, str]] = field(default_factory=dict)
    tuning: dict[int, int] = field(default_factory=dict)
    is_drum_staff: bool = False

    def apply_key_signature(self, definition: Element) -> None:
        """Apply any key signature in a <scoreDef>, <staffDef> or <keySig>."""
        signature = _get_setting(definition, "keySig", "sig", ["keysig", "key.sig"])
        key_signature = definition if definition.tag == "keySig" else definition.find("keySig")
        accidentals = [] if key_signature is None else key_signature.findall("keyAccid")
        if accidentals:
            self.key_alterations = {
                STEP_SEMITONES[step]: alteration
                for accidental in accidentals
                if (step := accidental.get("pname", "")) in STEP_SEMITONES
                and (alteration := convert_accidental(accidental.get("accid", "n")))
            }
            sharps = sum(self.key_alterations.values())
            self.sharps = sharps if self.key_alterations == build_key_alterations(sharps) else None
        elif match := _KEY_SIGNATURE.fullmatch(signature):
            self.sharps = int(match["count"]) * (-1 if match["accidental"] == "f" else 1)
            self.key_alterations = build_key_alterations(self.sharps)
        else:
            return
        self.mode = _get_setting(definition, "keySig", "mode", ["key.mode"])


@dataclass
class ScoreDefinitions:
    """The definitions in effect at the current position in a document.

    Attributes:
        staves: By staff number (the `n` attribute), in order of first appearance.
        time_signature: Shared by all staves; None if unknown.
    """

    staves: dict[str, StaffSettings] = field(default_factory=dict)
    time_signature: TimeSignature | None = None

    def get_or_add_staff(self, staff_number: str) -> StaffSettings:
        if staff_number not in self.staves:
            self.staves[staff_number] = StaffSettings()
        return self.staves[staff_number]

    def apply_score_definition(self, score_definition: Element) -> None:
        """Register the staves in a <scoreDef>, and apply its own settings to all staves."""
        for staff_definition in score_definition.iter("staffDef"):
            self.get_or_add_staff(staff_definition.get("n", ""))
        self.apply_time_signature(score_definition)
        for staff in self.staves.values():
            staff.defaults |= _read_defaults(score_definition)
            staff.apply_key_signature(score_definition)

    def apply_staff_definition(self, definition: Element) -> None:
        """Apply a <staffDef>. The name and instrument may come from its group, as for a piano."""
        staff = self.get_or_add_staff(definition.get("n", ""))
        self.apply_time_signature(definition)
        staff.apply_key_signature(definition)
        staff.defaults |= _read_defaults(definition)
        for layer_definition in definition.iter("layerDef"):
            layer_defaults = staff.layer_defaults.setdefault(layer_definition.get("n", "1"), {})
            layer_defaults |= _read_defaults(layer_definition)

        clef_shape = _get_setting(definition, "clef", "shape", ["clef.shape"])
        staff.is_drum_staff |= clef_shape == "perc" or definition.get("lines") == "1"
        notation_type = definition.get("notationtype", "")
        tuning = definition.find("tuning")
        if tuning is not None or (notation_type.startswith("tab") and not staff.tuning):
            staff.tuning = parse_tuning(tuning, notation_type)
        for element in definition, *definition.iterancestors("staffGrp"):
            if not staff.name:
                staff.name = extract_text(element.find("label")) or element.get("label", "")
            if staff.program is None:
                staff.program = _parse_program(element)

    def apply_time_signature(self, definition: Element) -> None:
        """Apply a numeric signature, summing a numerator such as "3+2", or else a symbol.

        `definition` is a <scoreDef>, <staffDef> or <meterSig>.
        """
        numerator = _get_setting(definition, "meterSig", "count", ["meter.count"])
        denominator = _get_setting(definition, "meterSig", "unit", ["meter.unit"])
        beats = sum(map(int, re.findall(r"\d+", numerator)))
        if beats and denominator and int(denominator) > 0:
            self.time_signature = TimeSignature(beats, int(denominator))
        elif symbol := _get_setting(definition, "meterSig", "sym", ["meter.sym"]):
            self.time_signature = _TIME_SIGNATURE_SYMBOLS.get(symbol)

    def list_key_votes(self) -> list[KeyVote]:
        """Return the sounding key, with its weight, of each staff that has a standard signature."""
        return [
            KeyVote.from_signature(staff.sharps, staff.mode, get_transposition(staff.defaults))
            for staff in self.staves.values()
            if staff.sharps is not None
        ]


def get_transposition(defaults: dict[str, str]) -> int:
    """Return the semitones from written to sounding pitch, given a staff's or layer's defaults."""
    return round(parse_number(defaults.get("trans.semi", "0"), "trans.semi"))


def _read_defaults(definition: Element) -> dict[str, str]:
    """Return the default duration, octave, tuplet and transposition attributes that are set."""
    return {name: value for name in _DEFAULT_ATTRIBUTES if (value := definition.get(name))}


def _get_setting(
    definition: Element, tag: str, attribute: str, fallback_attributes: Iterable[str] = ()
) -> str:
    """Return a setting that MEI allows in two forms, or "" if it is absent.

    The first form is `attribute` of a `tag` element, which is `definition` or its child. The
    second is one of `fallback_attributes` of `definition`.
    """
    element = definition if definition.tag == tag else definition.find(tag)
    if element is not None and (value := element.get(attribute)):
        return value
    for fallback_attribute in fallback_attributes:
        if value := definition.get(fallback_attribute):
            return value
    return ""


def _parse_program(definition: Element) -> int | None:
    """Return the General MIDI program of an <instrDef> child, from its number or else its name."""
    number = _get_setting(definition, "instrDef", "midi.instrnum")
    if number and is_valid_program(int(number)):
        return int(number)
    return find_program_by_name(_get_setting(definition, "instrDef", "midi.instrname"))
