"""Line charts and piano rolls. Every public function returns the bytes of a PNG file."""

import io
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..arrays import Array
from ..experiments.results import Panel
from ..music.piece import Piece
from ..music.quantise import align_to_grid
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers, get_bar_starts
from .text import escape_control_characters

GROUP_COLOURS = ("#8a94a6", "#d1495b", "#00798c", "#edae49")  # grey, red, teal, yellow

_DOTS_PER_INCH = 100
# Sizes in inches.
_PANEL_WIDTH = 6.5
_PANEL_HEIGHT = 3.6
_ROLL_WIDTH = 11
_ROLL_HEIGHT = 2.9
_ROLL_MARGIN = 0.4
_ARRANGEMENT_HEIGHT = 3.8

_NOTE_HALF_HEIGHT = 0.45  # semitones
_EXISTING_NOTE_OPACITY = 0.4
_LEGEND_FONT_SIZE = 8
_MAX_LEGEND_ENTRIES = 16
_MAX_LEGEND_CHARACTERS = 24
# Longer pieces get only every second, third ... bar line, or bar number.
_MAX_BAR_LINES = 200
_MAX_BAR_LABELS = 34


class Shading(NamedTuple):
    """A quantity by which the notes of piano rolls are coloured."""

    label: str
    values: Sequence[Array]  # for each roll, one non-negative value per note


def _encode_png(figure: Figure, comment: str | None = None) -> bytes:
    """Render `figure`, with `comment` in the file's "Comment" text field."""
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a glyph is drawn as a box
        figure.savefig(stream, format="png", dpi=_DOTS_PER_INCH, metadata={"Comment": comment})
    return stream.getvalue()


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    """Label `axes`, and hide two sides of its frame. `title` is never parsed as mathtext."""
    axes.set_title(escape_control_characters(title), parse_math=False, loc="left")
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)


def _format_roll_axes(axes: Axes, title: str, x_label: str) -> None:
    """Fit `axes` to the notes drawn in it, and label its y axis with whole MIDI pitches."""
    axes.autoscale_view()
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _label_axes(axes, title, x_label, "MIDI pitch")


def _draw_notes(axes: Axes, notes: Array, **style: Any) -> PolyCollection:
    """Draw a rectangle for each row of `Piece.notes`, with quarters on x and pitch on y."""
    left = notes["onset"]
    right = left + notes["length"]
    bottom = notes["pitch"] - _NOTE_HALF_HEIGHT
    top = notes["pitch"] + _NOTE_HALF_HEIGHT
    corners = [(left, bottom), (right, bottom), (right, top), (left, top)]
    polygons = np.transpose(corners, (2, 0, 1))  # (notes, 4 corners, 2 coordinates)
    rectangles = PolyCollection(list(polygons), edgecolor="white", linewidth=0.3, **style)
    axes.add_collection(rectangles)
    return rectangles


def plot_line_charts(*panels: Panel) -> bytes:
    """Plot each panel as a line chart, two to a row. A line with "train" in its name is dashed."""
    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((_PANEL_WIDTH * column_count, _PANEL_HEIGHT * row_count), layout="constrained")
    for position, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        for name, (x_values, y_values) in panel.lines.items():
            line_style = "--" if "train" in name else "-"
            axes.plot(x_values, y_values, line_style, marker=".", markersize=3, label=name)
        _label_axes(axes, panel.title, panel.x_label, panel.y_label)
        axes.legend(
            frameon=False, fontsize=_LEGEND_FONT_SIZE, loc="upper left", bbox_to_anchor=(1, 1)
        )
    return _encode_png(figure)


def _draw_bar_lines(axes: Axes, piece: Piece) -> None:
    """Draw the bar lines of `piece` behind its notes, and use bar numbers as the x labels."""
    last_tick = max(round(piece.end * TICKS_PER_QUARTER) - 1, 0)
    first_bar, last_bar = get_bar_numbers(np.array([0, last_tick]), piece.bars)
    line_step = 1 + (last_bar - first_bar) // _MAX_BAR_LINES
    bar_numbers = np.arange(max(first_bar, 1), last_bar + 2, line_step)
    if len(piece.notes):
        positions = align_to_grid(piece).to_quarters(get_bar_starts(bar_numbers, piece.bars))
    else:  # there is no grid to align to
        positions = bar_numbers

    full_height = axes.get_xaxis_transform()  # y runs from 0 at the bottom to 1 at the top
    axes.vlines(positions, 0, 1, colors="0.85", transform=full_height, linewidth=0.6, zorder=0)
    label_step = 1 + len(positions) // _MAX_BAR_LABELS
    axes.set_xticks(positions[::label_step], bar_numbers[::label_step])


def plot_arrangement(title: str, piece: Piece, new_notes: Array) -> bytes:
    """Plot `piece` as a piano roll with bar lines, in one colour per part.

    `new_notes` are rows of `piece.notes`. If there are any, all other notes are drawn paler.
    """
    figure = Figure((_ROLL_WIDTH, _ARRANGEMENT_HEIGHT), layout="constrained")
    axes = figure.subplots()
    palette = colormaps["tab10"]
    notes = piece.notes
    parts = piece.parts()
    is_new = np.isin(notes, new_notes) if len(new_notes) else np.ones(len(notes), bool)
    for index, part in enumerate(parts):
        is_in_part = piece.get_part_mask([part])
        colour = palette(index % palette.N)
        existing_notes = notes[is_in_part & ~is_new]
        _draw_notes(axes, existing_notes, facecolor=colour, alpha=_EXISTING_NOTE_OPACITY)
        _draw_notes(axes, notes[is_in_part & is_new], facecolor=colour)
        if index < _MAX_LEGEND_ENTRIES:
            name = escape_control_characters(part.name or part.label)[:_MAX_LEGEND_CHARACTERS]
            # The space keeps matplotlib from hiding a label that starts with an underscore.
            axes.plot([], [], "s", color=colour, label=f" {name}")

    _draw_bar_lines(axes, piece)
    _format_roll_axes(axes, title, "bar")
    if len(parts) > 1:
        legend = figure.legend(frameon=False, loc="outside right upper", fontsize=_LEGEND_FONT_SIZE)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return _encode_png(figure)


def plot_piano_rolls(
    *rolls: tuple[str, Mapping[str, Array]],
    shading: Shading | None = None,
    comment: str | None = None,
) -> bytes:
    """Plot piano rolls one above another.

    Each roll is a title and up to four named groups of notes, which are drawn in `GROUP_COLOURS`
    on a shared time axis. With `shading`, each roll has one group and its own time axis, and all
    rolls share one colour scale. `comment` is stored in the PNG file.
    """
    figure = Figure((_ROLL_WIDTH, _ROLL_MARGIN + _ROLL_HEIGHT * len(rolls)), layout="constrained")
    roll_axes = figure.subplots(len(rolls), sharex=shading is None, squeeze=False)[:, 0]
    colour_limits = (0, max(values.max() for values in shading.values)) if shading else None
    for index, (title, groups) in enumerate(rolls):
        axes = roll_axes[index]
        for colour, (name, notes) in zip(
            itertools.cycle(GROUP_COLOURS), groups.items(), strict=False
        ):
            if shading:
                rectangles = _draw_notes(
                    axes, notes, array=shading.values[index], cmap="viridis", clim=colour_limits
                )
                figure.colorbar(rectangles, ax=axes, label=shading.label, pad=0.01)
            else:
                _draw_notes(axes, notes, facecolor=colour, label=name)
        _format_roll_axes(axes, title, "quarter notes")
        if len(groups) > 1:
            axes.legend(
                frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0
            )
    return _encode_png(figure, comment)
