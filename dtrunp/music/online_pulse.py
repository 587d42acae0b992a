"""Following a steady pulse that is timed in milliseconds, and is unrelated to the file's beat."""

import math

from .online_grid import EVIDENCE_DECAY
from .time import TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH

MIN_PULSE_QUARTERS = 1 / 8
MAX_PULSE_QUARTERS = 2.4

_MAX_POWER_OF_TWO_LOG_RATIO = 0.1  # in base 2
_MATCH_TOLERANCE_TICKS = 0.6  # between an interval and a simple fraction of the pulse
_MATCH_EVIDENCE = 2.0  # nats for an interval within that tolerance, and against any other
_MIN_DRIFT_TICKS = 0.3  # from the file's sixteenths, for a pulse to be distinct from them


def _choose_pulse_value(pulse_quarters: float) -> float:
    """Return a pulse's note value, in quarters: a nearby power of two, or else the next up to 1."""
    exponent = math.log2(pulse_quarters)
    if abs(exponent - round(exponent)) < _MAX_POWER_OF_TWO_LOG_RATIO:
        return float(2 ** round(exponent))
    return float(2 ** min(math.ceil(exponent), 0))


class PulseTracker:
    """The hypothesis that a piece's first inter-onset interval is a steady pulse.

    Attributes:
        evidence: The evidence for it, in nats, from the later intervals.
        interval_ticks: The quantised value of the latest interval.
    """

    def __init__(self, first_interval: float, is_exact: bool) -> None:
        """Start from the first interval, in quarters. If `is_exact`, it keeps its written value."""
        self.evidence = 0.0
        value = first_interval if is_exact else _choose_pulse_value(first_interval)
        # The totals of the intervals that fit the pulse, whose ratio is the tempo.
        self._total_ticks = round(value * TICKS_PER_QUARTER)
        self._total_quarters = first_interval
        self._is_on_sixteenths = self._total_ticks % TICKS_PER_SIXTEENTH == 0
        self._unit_ticks = TICKS_PER_SIXTEENTH if self._is_on_sixteenths else self._total_ticks
        self.interval_ticks = self._total_ticks

    @property
    def ticks_per_quarter(self) -> float:
        """Grid ticks per quarter of the file."""
        return self._total_ticks / self._total_quarters

    @property
    def is_off_grid(self) -> bool:
        """Whether the pulse has so far differed from a multiple of the file's sixteenths."""
        drift_ticks = abs(self._total_quarters * TICKS_PER_QUARTER - self._total_ticks)
        return drift_ticks > _MIN_DRIFT_TICKS or not self._is_on_sixteenths

    def add_interval(self, quarters: float) -> None:
        """Quantise the next inter-onset interval, of `quarters`, into `interval_ticks`.

        An interval near a multiple of `_unit_ticks` is snapped to it, adds to `evidence` and
        updates the tempo estimate. Any other is rounded to whole ticks, and subtracts from
        `evidence`.
        """
        ticks = quarters * self.ticks_per_quarter
        nearest_value = self._unit_ticks * max(round(ticks / self._unit_ticks), 1)
        self.evidence *= EVIDENCE_DECAY
        if abs(nearest_value - ticks) < _MATCH_TOLERANCE_TICKS:
            self.evidence += _MATCH_EVIDENCE
            self._total_ticks += nearest_value
            self._total_quarters += quarters
            self.interval_ticks = nearest_value
        else:
            self.evidence -= _MATCH_EVIDENCE
            self.interval_ticks = round(ticks)
