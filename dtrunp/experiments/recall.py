"""The three figures of Han, Kim and Zhang on POP909 songs, and a fourth that varies capacity.

A *hit ratio* is the fraction of tokens that are predicted exactly. Each song's first half is for
training, and its second half for testing.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..arrays import Array
from ..corpus.download import require_local_directory
from ..corpus.read_options import ReadOptions
from ..memory.baselines import compute_baseline_hit_ratios
from ..retrieval.melodies import MIN_MELODY_NOTES, read_melodies
from ..retrieval.options import RecallOptions
from ..retrieval.recall import EpochMetrics, RecallExperiment
from .context import ExperimentContext
from .results import Panel, Reproduction, Table

_POP909_URL = "https://github.com/music-x-lab/POP909-Dataset"
_RULES = ("gradient", "paper")
_PAPER_TRAIN_HIT_RATIO = 0.95
_PAPER_TEST_HIT_RATIO = 0.6

_SONGS_PER_GROUP = 30  # as many as the paper used
_GROUP_COUNT = 5
_QUICK_SONG_COUNT = 5

# Each sweep varies one of these three settings, and keeps the other two.
_EPOCH_COUNT = 30
_MAX_ORDER = 9
_CAPACITY_PERCENT = 25
_SWEPT_EPOCHS = range(1, _EPOCH_COUNT + 1)
_SWEPT_MAX_ORDERS = range(2, 16)
_SWEPT_CAPACITY_PERCENTS = (2, 5, 10, 15, 25, 40, 50, 60, 70, 80, 90, 100)

Songs = Sequence[Array]  # each song's tokens
Sweep = dict[int, EpochMetrics]  # by the value of the setting that varies


class _RuleSweeps(NamedTuple):
    """One learning rule's results."""

    by_epoch: Sweep
    by_max_order: Sweep
    by_capacity_percent: Sweep


def _load_song_groups(context: ExperimentContext, group_size: int) -> list[Songs]:
    """Return the melodies of POP909's first songs, in consecutive groups (one if quick)."""
    directory = require_local_directory("pop909", _POP909_URL)
    group_count = 1 if context.is_quick else _GROUP_COUNT
    paths = sorted(directory.glob("[0-9]*/[0-9][0-9][0-9].mid"))[: group_size * group_count]
    melodies = read_melodies(paths, ReadOptions(), context.log, MIN_MELODY_NOTES)
    songs = [melody.tokens for melody in melodies]
    return [songs[start : start + group_size] for start in range(0, len(songs), group_size)]


def _create_experiment(
    songs: Songs,
    rule: str,
    seed: int,
    max_order: int = _MAX_ORDER,
    capacity_percent: int = _CAPACITY_PERCENT,
) -> RecallExperiment:
    """Return an untrained sparse ensemble experiment on `songs`.

    `rule` is the learning rule, "gradient" or "paper". `max_order` is the longest microcode
    (n-gram) in tokens, and `capacity_percent` the percentage of the occurring codes that can be
    stored.
    """
    options = RecallOptions(max_order=max_order, capacity=f"{capacity_percent}%", rule=rule)
    return RecallExperiment(songs, options, seed)


def _train_and_measure(experiment: RecallExperiment) -> EpochMetrics:
    return experiment.train_epochs(_EPOCH_COUNT).compute_metrics()


def _run_sweeps(songs: Songs, rule: str, seed: int) -> _RuleSweeps:
    """Train ensembles on `songs` with the learning `rule`, varying one setting at a time.

    One ensemble with the default settings is measured after each epoch. Then a new one is trained
    for `_EPOCH_COUNT` epochs and measured for each maximum order (the longest n-gram, in tokens),
    and for each capacity.
    """
    experiment = _create_experiment(songs, rule, seed)
    by_epoch = {epoch: experiment.train_epochs(1).compute_metrics() for epoch in _SWEPT_EPOCHS}
    by_max_order = {
        order: _train_and_measure(_create_experiment(songs, rule, seed, max_order=order))
        for order in _SWEPT_MAX_ORDERS
    }
    by_capacity_percent = {
        percent: _train_and_measure(_create_experiment(songs, rule, seed, capacity_percent=percent))
        for percent in _SWEPT_CAPACITY_PERCENTS
    }
    return _RuleSweeps(by_epoch, by_max_order, by_capacity_percent)


def _compute_ppm_hit_ratios(songs: Songs, seed: int) -> tuple[float, float]:
    """Return the training and test hit ratios of PPM-C, with `_MAX_ORDER` and no capacity limit."""
    split_indices = _create_experiment(songs, "paper", seed).split_indices
    training, test = compute_baseline_hit_ratios(songs, split_indices, _MAX_ORDER)
    return training.ppm, test.ppm


def _build_hit_ratio_panel(title: str, x_label: str, sweeps_by_rule: Mapping[str, Sweep]) -> Panel:
    """Return a chart with a training line and a test line for each rule."""
    lines = {}
    for rule, sweep in sweeps_by_rule.items():
        training_ratios = [metrics.train_hit_ratio for metrics in sweep.values()]
        test_ratios = [metrics.test_hit_ratio for metrics in sweep.values()]
        lines[f"{rule} rule, train"] = (list(sweep), training_ratios)
        lines[f"{rule} rule, test"] = (list(sweep), test_ratios)
    return Panel(title, x_label, "hit ratio", lines)


def _build_code_count_panel(rule: str, by_epoch: Sweep) -> Panel:
    """Return a chart of the number of stored microcodes of each order, by epoch."""
    lines = {}
    for order in range(2, _MAX_ORDER + 1):
        code_counts = [metrics.codes_by_order[order] for metrics in by_epoch.values()]
        lines[f"order {order}"] = (list(by_epoch), code_counts)
    return Panel(f"Figure 2: codes of each order, {rule} rule", "epoch", "microcodes", lines)


def _build_panels(sweeps_by_rule: Mapping[str, _RuleSweeps]) -> list[Panel]:
    """Return the paper's three figures, and a chart of the hit ratio by capacity."""
    by_epoch = {rule: sweeps.by_epoch for rule, sweeps in sweeps_by_rule.items()}
    by_max_order = {rule: sweeps.by_max_order for rule, sweeps in sweeps_by_rule.items()}
    by_capacity = {rule: sweeps.by_capacity_percent for rule, sweeps in sweeps_by_rule.items()}
    capacity_label = "capacity (% of the codes that occur)"
    return [
        _build_hit_ratio_panel("Figure 1: hit ratio by epoch", "epoch", by_epoch),
        _build_hit_ratio_panel(
            "Figure 3: hit ratio by maximum order", "maximum order", by_max_order
        ),
        *(_build_code_count_panel(rule, sweep) for rule, sweep in by_epoch.items()),
        _build_hit_ratio_panel("Hit ratio by capacity", capacity_label, by_capacity),
    ]


def _find_sufficient_capacity(by_capacity_percent: Sweep) -> int:
    """Return the lowest capacity percentage with the paper's train and test hit ratios, or 100."""
    for percent, metrics in by_capacity_percent.items():
        if (
            metrics.train_hit_ratio >= _PAPER_TRAIN_HIT_RATIO
            and metrics.test_hit_ratio >= _PAPER_TEST_HIT_RATIO
        ):
            return percent
    return 100


def _build_capacity_table(
    songs: Songs, sweeps_by_rule: Mapping[str, _RuleSweeps], seed: int
) -> Table:
    """Return each rule's hit ratios at a few capacities, beside PPM-C's and the paper's."""
    sufficient_percent = _find_sufficient_capacity(sweeps_by_rule["paper"].by_capacity_percent)
    reported_percents = {
        "gradient": {10, _CAPACITY_PERCENT},
        "paper": {_CAPACITY_PERCENT, sufficient_percent, 100},
    }
    rows = []
    for rule, sweeps in sweeps_by_rule.items():
        for percent in sorted(reported_percents[rule]):
            metrics = sweeps.by_capacity_percent[percent]
            label = f"{rule} rule, {percent}% of the codes"
            rows.append((label, metrics.train_hit_ratio, metrics.test_hit_ratio))
    rows.append(("unbounded PPM-C", *_compute_ppm_hit_ratios(songs, seed)))
    rows.append(("the paper, on its own songs", _PAPER_TRAIN_HIT_RATIO, _PAPER_TEST_HIT_RATIO))
    title = f"Hit ratio on {len(songs)} POP909 songs, order {_MAX_ORDER}"
    return Table(title, ("", "train", "test"), rows)


def _build_group_table(groups: Sequence[Songs], group_size: int, seed: int) -> Table:
    """Return the test hit ratios of the gradient rule and of PPM-C on each group of songs."""
    rows = []
    for group_index, songs in enumerate(groups):
        first_number = group_index * group_size + 1
        last_number = first_number + group_size - 1
        metrics = _train_and_measure(_create_experiment(songs, "gradient", seed))
        _, ppm_hit_ratio = _compute_ppm_hit_ratios(songs, seed)
        rows.append(
            (f"{first_number:03} to {last_number:03}", metrics.test_hit_ratio, ppm_hit_ratio)
        )
    title = f"Test hit ratio with {_CAPACITY_PERCENT}% of the codes"
    return Table(title, ("songs", "gradient rule", "unbounded PPM-C"), rows)


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Sweep both learning rules on the first group of songs, and test the default on all groups."""
    group_size = _QUICK_SONG_COUNT if context.is_quick else _SONGS_PER_GROUP
    groups = _load_song_groups(context, group_size)
    sweeps_by_rule = {}
    for rule_index, rule in enumerate(_RULES):
        context.log.progress.advance("recalling", rule_index, len(_RULES))
        sweeps_by_rule[rule] = _run_sweeps(groups[0], rule, context.seed)
    tables = [
        _build_capacity_table(groups[0], sweeps_by_rule, context.seed),
        _build_group_table(groups, group_size, context.seed),
    ]
    remark = "These are not the paper's songs: it used 30 by ABBA, which are not public."
    return Reproduction(context.directory, tables, [remark], _build_panels(sweeps_by_rule))
