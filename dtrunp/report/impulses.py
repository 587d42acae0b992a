"""Surprise as impulse trains: sampled signals that are zero except at onsets.

They serve as regressors for a recording, such as the EEG of a listener.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .table_formats import encode_csv

if TYPE_CHECKING:
    from ..expectation.note_statistics import PieceSurprise

_MAX_SAMPLE_COUNT = 20_000_000
_MAX_ROWS_PER_CHUNK = 1 << 16
_METRIC_SUFFIXES = ("_content", "entropy")  # of the columns that become trains
_CSV_LINE_END = "\r\n"  # as the `csv` module writes it


class ImpulseTrains(NamedTuple):
    """The impulse trains of one piece, stored sparsely. Sample 0 is the file's time zero.

    Attributes:
        sample_rate: Samples per second.
        sample_count: The length of each train.
        onset_samples: Sorted indices of the samples at which a note or chord starts.
        amplitudes: By metric, its sum over the notes or chords at each of `onset_samples`. The
            first entry, "notes" or "chords", counts them.
    """

    sample_rate: float
    sample_count: int
    onset_samples: Array
    amplitudes: dict[str, Array]

    def to_dense_columns(self) -> dict[str, Array]:
        """Return the column "seconds" and each train, with `sample_count` values in each."""
        columns = {"seconds": np.arange(self.sample_count) / self.sample_rate}
        for name, amplitudes in self.amplitudes.items():
            columns[name] = np.zeros(self.sample_count)
            columns[name][self.onset_samples] = amplitudes
        return columns

    def iter_csv_chunks(self, file_name: str) -> Iterator[bytes]:
        """Yield a CSV row for each sample: `file_name`, the time in seconds, and the amplitudes.

        Nearly all rows differ only in their time, so each run of zero rows is one `str.join`.
        """
        row_prefix = encode_csv([file_name, ""], []).decode().rstrip(_CSV_LINE_END)
        zero_suffix = ",0.0" * len(self.amplitudes) + _CSV_LINE_END
        amplitude_rows = zip(*(values.tolist() for values in self.amplitudes.values()), strict=True)
        onset_suffixes = {
            sample: "".join(f",{value!r}" for value in row) + _CSV_LINE_END
            for sample, row in zip(self.onset_samples.tolist(), amplitude_rows, strict=True)
        }
        # Each chunk is either one onset's row or a run of zero rows.
        boundaries = {*range(0, self.sample_count, _MAX_ROWS_PER_CHUNK), self.sample_count}
        boundaries.update(self.onset_samples.tolist(), (self.onset_samples + 1).tolist())
        for start, stop in pairwise(sorted(boundaries)):
            times = map(repr, (np.arange(start, stop) / self.sample_rate).tolist())
            last_suffix = onset_suffixes.get(start, zero_suffix)
            yield (row_prefix + (zero_suffix + row_prefix).join(times) + last_suffix).encode()


def build_impulse_trains(scored_file: "PieceSurprise", sample_rate: float) -> ImpulseTrains:
    """Return a train for each information content and entropy column of `scored_file`.

    Onsets are rounded to the nearest sample, and a doubled note counts once. Raises `InputError`
    if the trains would be too long.
    """
    piece = scored_file.piece
    columns = scored_file.columns
    end_seconds = piece.convert_to_seconds(piece.notes["onset"] + piece.notes["length"]).max()
    sample_count = int(end_seconds * sample_rate) + 2  # includes an onset that is rounded up
    if sample_count > _MAX_SAMPLE_COUNT:
        raise InputError(
            f"{scored_file.path} would need {sample_count:,} samples, and the limit is "
            f"{_MAX_SAMPLE_COUNT:,}; lower `sample_rate` (got {sample_rate:g})"
        )

    row_samples = np.round(columns["seconds"] * sample_rate)
    onset_samples, onset_indices = np.unique(row_samples, return_inverse=True)
    is_counted = ~columns.get("doubled", np.zeros(len(row_samples), bool))
    count_name = "chords" if "chord" in columns else "notes"
    amplitudes = {count_name: np.bincount(onset_indices, is_counted)}
    for name, values in columns.items():
        if name.endswith(_METRIC_SUFFIXES):
            amplitudes[name] = np.bincount(onset_indices, is_counted * values)
    return ImpulseTrains(sample_rate, sample_count, onset_samples.astype(int), amplitudes)


def iter_impulses_csv(
    file_names: Sequence[str], file_trains: Sequence[ImpulseTrains]
) -> Iterator[bytes]:
    """Yield, in chunks, one CSV file with the trains of every file."""
    yield encode_csv(["file", "seconds", *file_trains[0].amplitudes], [])
    for file_name, trains in zip(file_names, file_trains, strict=True):
        yield from trains.iter_csv_chunks(file_name)
