"""All parameters in one flat array, so that Adam, clipping and saving are one loop each."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..kernels.backend import Backend, Matrix

Shape = tuple[int, int]
Initializer = Callable[[np.random.Generator, Shape], Array]

_ALIGNMENT = 16  # elements: one cache line of float32


@dataclass
class Parameter:
    """One weight matrix and its gradient, both views of an arena's flat arrays.

    Attributes:
        name: The matrix's key in model files.
        shape: (rows, columns).
        offset: Index of its first element in the flat arrays.
        initializer: Draws its initial values.
        value: The weights; None until the arena's storage is bound.
        gradient: The loss's gradient; None without gradient storage. Backward passes overwrite
            it, so nothing has to zero it.
    """

    name: str
    shape: Shape
    offset: int
    initializer: Initializer
    value: Matrix = None
    gradient: Matrix = None

    def get_view(self, flat_array: Matrix) -> Matrix:
        """Return this parameter's region of a (1, arena size) array, reshaped and not copied."""
        stop = self.offset + math.prod(self.shape)
        return flat_array[0, self.offset : stop].reshape(self.shape)


class ParameterArena:
    """The layout of a model's parameters in a flat array. Iterating yields each `Parameter`.

    Layers call `declare_parameter` as they are constructed, which allocates nothing. The model's
    owner then allocates arrays of shape (1, `size`) and passes them to `bind_storage`.
    """

    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self.size = 0

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.parameters)

    def declare_parameter(
        self, name: str, row_count: int, column_count: int, initializer: Initializer
    ) -> Parameter:
        """Append a matrix to the layout, padded so that the next one starts on a cache line."""
        parameter = Parameter(name, (row_count, column_count), self.size, initializer)
        self.parameters.append(parameter)
        self.size += math.ceil(row_count * column_count / _ALIGNMENT) * _ALIGNMENT
        return parameter

    def bind_storage(self, values: Matrix, gradient: Matrix | None) -> None:
        """Point every parameter at its region of two (1, `size`) arrays.

        `gradient` may be None for a model that only runs forward.
        """
        for parameter in self:
            parameter.value = parameter.get_view(values)
            parameter.gradient = None if gradient is None else parameter.get_view(gradient)

    def initialize_weights(self, seed: int) -> dict[str, Array]:
        """Return new float32 weights by name, drawn in the order of declaration."""
        rng = np.random.default_rng(seed)
        return {
            parameter.name: parameter.initializer(rng, parameter.shape).astype(np.float32)
            for parameter in self
        }

    def flatten_weights(self, backend: Backend, weights: Mapping[str, Array]) -> Matrix:
        """Copy named weights into a new (1, `size`) array on the backend, with zero padding."""
        flat_array = backend.allocate_zeros(1, self.size)
        for parameter in self:
            backend.upload_matrix(parameter.get_view(flat_array), weights[parameter.name])
        return flat_array

    def unpack_weights(self, backend: Backend, flat_array: Matrix) -> dict[str, Array]:
        """Copy a (1, `size`) array on the backend into one NumPy array per parameter name."""
        host_array = backend.download_matrix(flat_array)
        return {parameter.name: parameter.get_view(host_array).copy() for parameter in self}


def make_uniform_initializer(bound: float) -> Initializer:
    """Return an initializer that draws each element uniformly from [-bound, bound)."""
    return lambda rng, shape: (2 * rng.random(shape, np.float32) - 1) * bound


def make_block_initializer(block_values: tuple[float, ...]) -> Initializer:
    """Return an initializer for one row of equally wide blocks: (0, 1) gives [[0, 0, 1, 1]]."""

    def initialize_row(_rng: np.random.Generator, shape: Shape) -> Array:
        """Return a (1, shape[1]) row in which each of `block_values` fills an equal range."""
        block_width = shape[1] // len(block_values)
        return np.repeat(block_values, block_width)[None]

    return initialize_row
