"""An experiment's results as plain data, which `report` writes to files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..music.piece import Piece


class Table(NamedTuple):
    """A table of an experiment's results.

    Attributes:
        title: What the table shows.
        header: The name of each column. The first column has the rows' labels, and its name may be
            empty.
        rows: For each row, a string or a number for each column, or None where there is no value.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Panel(NamedTuple):
    """A line chart of an experiment's results.

    Attributes:
        title: What the chart shows.
        x_label: The label of the horizontal axis.
        y_label: The label of the vertical axis.
        lines: Each line's x values and y values, by its name in the legend.
    """

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]]


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`. `save_reproduction` writes it to files.

    Attributes:
        folder: This run's work directory, such as "reproduced/recall-quick". It has any checkpoints
            and trained models, and `save_reproduction` writes into it.
        tables: The measured results, with the published ones where there are any.
        remarks: Sentences that help to interpret the tables, such as differences from the paper.
        panels: Line charts, such as learning curves. Some experiments have none.
        music: Generated pieces, by file name without a suffix. Only "dtru" has any.
    """

    folder: Path
    tables: list[Table]
    remarks: list[str] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    music: dict[str, Piece] = field(default_factory=dict)
