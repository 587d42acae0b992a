"""Saving the tables, plots and music of a reproduced experiment."""

from pathlib import Path

from ..experiments.results import Reproduction
from ..files import group_outputs, write_atomically
from ..options import normalise_arguments
from .saving import save_piece
from .table_formats import encode_csv


@normalise_arguments
def save_reproduction(result: Reproduction) -> list[Path]:
    """Write an experiment's results into its output directory, replacing any earlier ones.

    The tables become "table-1.csv", "table-2.csv" and so on, all charts become "figures.png", and
    each piece of music becomes "NAME.mid" and a piano roll, "NAME.png". The files are replaced
    together, or not at all. Any other tables or charts in the directory are kept, and are named in
    a message that is appended to `result.remarks`.

    Args:
        result: The result of `reproduce`.

    Returns:
        The paths that were written, in that order.
    """
    directory = result.folder
    contents = {
        directory / f"table-{number}.csv": encode_csv(table.header, table.rows)
        for number, table in enumerate(result.tables, 1)
    }
    if result.panels:
        from .plots import plot_line_charts  # matplotlib is slow to import

        contents[directory / "figures.png"] = plot_line_charts(*result.panels)

    paths = list(contents)
    with group_outputs() as output_set:
        output_set.watch_paths([*sorted(directory.glob("table-*.csv")), directory / "figures.png"])
        for path, content in contents.items():
            write_atomically(path, content)
        for name, piece in result.music.items():
            for suffix in ".mid", ".png":
                paths.append(save_piece(piece, directory / f"{name}{suffix}", force=True))
    result.remarks.extend(notice for notice in output_set.notices if notice not in result.remarks)
    return paths
