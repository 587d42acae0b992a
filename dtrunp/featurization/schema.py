"""Feature schemas, which give a name to every input and output column of a network.

A model file stores the schema that it was trained with. Its weights are matched to the current
schema by block name when it is loaded, so adding or reordering blocks does not invalidate it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..files import PathLike

SCHEMA_HEADER_KEY = "feature_schema"


class BlockList:
    """Consecutive *blocks* of columns, each with a unique name. Iterates over (name, size)."""

    def __init__(self, blocks: Iterable[tuple[str, int]]) -> None:
        self._slices: dict[str, slice] = {}
        self.column_count = 0
        for name, size in blocks:
            if name in self._slices:
                raise ValueError(f"the feature block {name!r} is declared twice")
            if type(size) is not int or size < 1:
                raise ValueError(f"the feature block {name!r} has the invalid size {size!r}")
            self._slices[name] = slice(self.column_count, self.column_count + size)
            self.column_count += size

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return ((name, columns.stop - columns.start) for name, columns in self._slices.items())

    def __contains__(self, name: str) -> bool:
        return name in self._slices

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlockList) and self._slices == other._slices

    def __repr__(self) -> str:
        return f"BlockList({list(self)})"

    def get_slice(self, name: str) -> slice:
        """Return the columns of the block `name`."""
        return self._slices[name]

    def get_offset(self, name: str) -> int:
        """Return the first column of the block `name`."""
        return int(self._slices[name].start)

    def get_group_offset(self, group: "BlockList") -> int:
        """Return the column at which the blocks of `group` start in this list, or -1 if absent."""
        first_name, _ = next(iter(group))
        return self.get_offset(first_name) if first_name in self else -1


class WeightAxis(NamedTuple):
    """Says that one dimension of a weight array is indexed by one of a schema's axes."""

    axis_name: str
    dimension: int  # 0 for rows, 1 for columns


@dataclass(frozen=True)
class FeatureSchema:
    """The blocks along each of a network's feature axes, such as "encoder_inputs"."""

    axes: Mapping[str, BlockList]

    def to_header(self) -> dict[str, list[list[Any]]]:
        """Return a JSON value with a list of [name, size] for each axis."""
        return {axis: [list(block) for block in blocks] for axis, blocks in self.axes.items()}

    @classmethod
    def from_header(cls, value: Mapping[str, Any]) -> "FeatureSchema":
        """Return the schema that `to_header` described."""
        return cls({axis: BlockList(blocks) for axis, blocks in dict(value).items()})

    def align_weights(
        self,
        weights: dict[str, Array],
        stored_schema: "FeatureSchema",
        weight_axes: Mapping[str, WeightAxis],
        path: PathLike,
    ) -> dict[str, Array]:
        """Return `weights` rearranged from `stored_schema` into this schema.

        Blocks that `stored_schema` lacks are filled with zeros, so they affect no prediction.

        Args:
            weights: The arrays of one network, by name.
            stored_schema: The schema that they were trained with.
            weight_axes: The arrays that are indexed by a feature axis. Others are passed through.
            path: The file that they came from, for error messages.

        Raises:
            InputError: If a stored block is unknown, or has a different size here.
            ValueError: If an array does not have the size that `stored_schema` gives it.
        """
        if stored_schema == self:
            return weights
        self._check_blocks_are_known(stored_schema, path)
        aligned = dict(weights)
        for name, (axis, dimension) in weight_axes.items():
            stored_blocks = stored_schema.axes[axis]
            if name not in weights or weights[name].shape[dimension] != stored_blocks.column_count:
                raise ValueError("its weights do not have the sizes that its header claims")
            aligned[name] = _move_blocks(weights[name], dimension, stored_blocks, self.axes[axis])
        return aligned

    def _check_blocks_are_known(self, stored_schema: "FeatureSchema", path: PathLike) -> None:
        """Raise `InputError` unless every stored block exists here with the same size."""
        for axis, stored_blocks in stored_schema.axes.items():
            expected_sizes = dict(self.axes.get(axis, ()))
            for name, size in stored_blocks:
                if name not in expected_sizes:
                    raise InputError(
                        f"{path} has the feature block {name!r} in its {axis}, which this version "
                        "does not know; upgrade dtrunp"
                    )
                if size != expected_sizes[name]:
                    raise InputError(
                        f"{path} has {size} columns in the feature block {name!r} of its {axis}, "
                        f"but this version expects {expected_sizes[name]}; use the version of "
                        "dtrunp that saved it"
                    )


def _move_blocks(array: Array, dimension: int, source: BlockList, target: BlockList) -> Array:
    """Return a matrix with each `source` block along `dimension` at its `target` position."""
    shape = list(array.shape)
    shape[dimension] = target.column_count
    moved = np.zeros(shape, array.dtype)
    source_rows = np.moveaxis(array, dimension, 0)
    target_rows = np.moveaxis(moved, dimension, 0)  # a view
    for name, _ in source:
        target_rows[target.get_slice(name)] = source_rows[source.get_slice(name)]
    return moved
