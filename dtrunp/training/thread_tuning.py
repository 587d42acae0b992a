"""Choosing the number of training threads from measured speed.

If another program is using a core, fewer threads can be several times as fast, because every kernel
waits for the thread that was descheduled. The thread count never changes a result.
"""

_COST_SMOOTHING = 0.3  # the weight of a new timing in the moving average
_MAX_TRIAL_OVERHEAD = 0.02  # the fraction of all time that trying one slower count may waste
_MIN_SECONDS_BETWEEN_TRIALS = 2.0  # of one count


class ThreadCountTuner:
    """Chooses the thread count that has recently been fastest, and periodically tries the others.

    Call `choose_thread_count` before each update, and `record_timing` after it.
    """

    def __init__(self, max_thread_count: int) -> None:
        candidates = {max_thread_count, max_thread_count - 1, max_thread_count // 2, 1} - {0}
        self._candidate_counts = sorted(candidates, reverse=True)
        self._seconds_per_work: dict[int, float] = {}
        # Time is measured as the sum of the recorded timings, not on the wall clock.
        self._elapsed_seconds = 0.0
        self._next_trial_seconds = dict.fromkeys(self._candidate_counts, 0.0)
        self._is_warmed_up = False

    @property
    def _fastest_count(self) -> int:
        """The count with the lowest measured cost, or the largest if none has been measured."""
        costs = self._seconds_per_work
        return min(costs, key=lambda count: costs[count], default=self._candidate_counts[0])

    def choose_thread_count(self) -> int:
        """Return a count whose trial is due, if there is one, or else the fastest."""
        fastest_count = self._fastest_count
        if self._seconds_per_work:
            for count in self._candidate_counts:
                is_trial_due = self._next_trial_seconds[count] <= self._elapsed_seconds
                if is_trial_due and count != fastest_count:
                    return count
        return fastest_count

    def record_timing(self, thread_count: int, seconds: float, work: float) -> None:
        """Record that `thread_count` threads took `seconds` for `work`, in any consistent unit.

        The first timing is ignored, because it includes loading the kernels.

        This updates the count's estimated seconds per unit of work, and schedules its next trial:
        the more time it lost against the fastest count, the later.
        """
        if not self._is_warmed_up:
            self._is_warmed_up = True
            return
        cost = seconds / work
        if self._seconds_per_work and thread_count == self._fastest_count:
            average_cost = self._seconds_per_work[thread_count]
            cost = average_cost + _COST_SMOOTHING * (cost - average_cost)
        self._seconds_per_work[thread_count] = cost  # a trial replaces the stale estimate
        self._elapsed_seconds += seconds
        wasted_seconds = seconds - work * self._seconds_per_work[self._fastest_count]
        delay = max(wasted_seconds / _MAX_TRIAL_OVERHEAD, _MIN_SECONDS_BETWEEN_TRIALS)
        self._next_trial_seconds[thread_count] = self._elapsed_seconds + delay
