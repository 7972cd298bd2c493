"""The geometry of superpixels: M square cells over N pixels, and each cell's window of neighbours.

A pixel is paired only with the superpixels in its window, which has one slot for each neighbour. An array of
pixel-superpixel pairs is therefore [b, M, slots, cell²], not [b, N, M]. `Grid.transpose` converts between its layouts:

  by cell:        [b, m, s, i] pairs pixel i of cell m with superpixel `neighbours[m, s]`;
  by superpixel:  [b, m, s, i] pairs superpixel m with pixel i of cell `neighbours[m, s]`.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jax import Array

# For each squared cell of distance. It exceeds the float32 rounding error of a score, but not real differences.
TIE_BREAK_PENALTY = 1e-3
# (y, x) in pixels. Without it, mirror-symmetric pixels would still tie, and rounding errors would determine their rank.
TIE_BREAK_OFFSET = (0.137, 0.053)


class _Windows(NamedTuple):
    """The windows of all cells. Each array is [M, slots]."""

    neighbours: np.ndarray  # The cell in each slot.
    transposed_indices: np.ndarray  # The flat index of the same pair of cells in the neighbour's window.


class _AxisWindows(NamedTuple):
    """The windows along one axis. Each array is [cells, slots]."""

    neighbours: np.ndarray  # The cell in each slot.
    reverse_slots: np.ndarray  # The slot of this cell in the neighbour's window.
    is_in_window: np.ndarray  # False for a slot at the border that is beyond the window's radius.


class _Pairs(NamedTuple):
    """All pixel-superpixel pairs. Each array is [1, M, slots, cell²] by cell."""

    squared_distances: np.ndarray
    is_valid: np.ndarray  # False for padding, and for a superpixel outside the pixel's window.


@dataclasses.dataclass(frozen=True)
class Grid:
    """Cells of `cell` x `cell` pixels over a feature map, with windows of `window` x `window` cells.

    If `cell` does not divide `height` or `width`, the last cells are padded.
    """

    height: int
    width: int
    cell: int
    window: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns of cells."""
        return -(-self.height // self.cell), -(-self.width // self.cell)

    def split[A: (Array, np.ndarray)](self, x: A) -> A:
        """Returns `x` [b, height, width, c] as [b, M, cell², c], padded with zeros."""
        row_count, column_count = self.shape
        padding = ((0, 0), (0, row_count * self.cell - self.height), (0, column_count * self.cell - self.width), (0, 0))
        x = x.__array_namespace__().pad(x, padding)
        cells = x.reshape(-1, self.cell, column_count, self.cell * x.shape[-1]).swapaxes(1, 2)
        return cells.reshape(x.shape[0], row_count * column_count, self.cell**2, -1)

    def merge[A: (Array, np.ndarray)](self, x: A) -> A:
        """Returns `x` [b, M, cell², c] as [b, height, width, c]. It is the inverse of `split`."""
        row_count, column_count = self.shape
        rows = x.reshape(-1, column_count, self.cell, self.cell * x.shape[-1]).swapaxes(1, 2)
        padded = rows.reshape(x.shape[0], row_count * self.cell, column_count * self.cell, -1)
        return padded[:, : self.height, : self.width]

    def transpose[A: (Array, np.ndarray)](self, pairs: A) -> A:
        """Converts `pairs` [b, M, slots, ...] from either layout to the other."""
        return pairs.reshape(pairs.shape[0], -1, *pairs.shape[3:])[:, self._windows.transposed_indices]

    @property
    def neighbours(self) -> np.ndarray:
        """The cell in each slot, [M, slots]. At the border, `ranking_bias` masks the slots outside the window."""
        return self._windows.neighbours

    @functools.cached_property
    def pixels(self) -> np.ndarray:
        """Each pixel's index in the flattened feature map, [M, cell²], and -1 for padding."""
        one_based_indices = np.arange(1, self.height * self.width + 1, dtype=np.int32)
        return self.split(one_based_indices.reshape(1, self.height, self.width, 1))[0, ..., 0] - 1

    @property
    def distances(self) -> np.ndarray:
        """The squared distance in cells from each pixel to a superpixel's centre, [1, M, slots, cell²] by cell."""
        return self._pairs.squared_distances

    @functools.cached_property
    def ranking_bias(self) -> np.ndarray:
        """The bias that is added to the scores before every top-k, [1, M, slots, cell²] by cell.

        It is -inf for invalid pairs, and otherwise a small distance penalty. Constant depth causes ties, which `top_k`
        alone would all resolve towards the top left.
        """
        return np.where(self._pairs.is_valid, -TIE_BREAK_PENALTY * self._pairs.squared_distances, -np.inf)

    @property
    def cells(self) -> np.ndarray:
        """The index of the cell that contains each pixel, [height, width]."""
        y, x = np.indices((self.height, self.width), np.int32) // self.cell
        return y * self.shape[1] + x

    @functools.cached_property
    def _pairs(self) -> _Pairs:
        # Each of these is a pair of (y, x) coordinates.
        cell_positions = np.divmod(np.arange(len(self.neighbours)), self.shape[1])
        neighbour_positions = np.divmod(self.neighbours, self.shape[1])
        pixel_positions = np.divmod(np.arange(self.cell**2), self.cell)

        squared_distances = np.zeros(())
        is_valid = self.pixels[:, None] >= 0
        for axis in (0, 1):
            cell_offsets = (cell_positions[axis][:, None] - neighbour_positions[axis])[..., None]
            position_in_cell = (pixel_positions[axis] + 0.5 + TIE_BREAK_OFFSET[axis]) / self.cell
            squared_distances = squared_distances + (cell_offsets + position_in_cell - 0.5) ** 2
            is_valid = is_valid & (np.abs(cell_offsets) <= self.window // 2)
        return _Pairs(squared_distances.astype(np.float32)[None], is_valid[None])

    @functools.cached_property
    def _windows(self) -> _Windows:
        row_count, column_count = self.shape
        y = _compute_axis_windows(row_count, self.window)
        x = _compute_axis_windows(column_count, self.window)

        def combine_axes(operator: np.ufunc, along_y: np.ndarray, along_x: np.ndarray) -> np.ndarray:
            """Returns [M, slots] from two arrays [cells, slots] of one axis each."""
            return operator(along_y[:, None, :, None], along_x[None, :, None, :]).reshape(row_count * column_count, -1)

        neighbours = combine_axes(np.add, y.neighbours * column_count, x.neighbours)
        reverse_slots = combine_axes(np.add, y.reverse_slots * x.neighbours.shape[1], x.reverse_slots)
        is_in_window = combine_axes(np.logical_and, y.is_in_window, x.is_in_window)
        identity_indices = np.arange(neighbours.size).reshape(neighbours.shape)
        transposed_indices = np.where(is_in_window, neighbours * neighbours.shape[1] + reverse_slots, identity_indices)
        return _Windows(neighbours.astype(np.int32), transposed_indices.astype(np.int32))


def _compute_axis_windows(cell_count: int, window_size: int) -> _AxisWindows:
    slot_count = min(window_size, cell_count)
    radius = window_size // 2
    cells = np.arange(cell_count)[:, None]
    window_starts = np.clip(cells - radius, 0, cell_count - slot_count)
    neighbours = window_starts + np.arange(slot_count)
    return _AxisWindows(
        neighbours=neighbours,
        reverse_slots=cells - window_starts[neighbours, 0],
        is_in_window=np.abs(neighbours - cells) <= radius,
    )
