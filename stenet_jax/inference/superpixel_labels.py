"""Superpixel label maps at the resolution of an image."""

import cv2
import numpy as np

from stenet_jax.models import Superpixels

# The association has a much lower resolution, so more pixels on an axis would not improve the boundaries.
MAX_WORKING_SIZE = 512


def upsample_labels(superpixels: Superpixels, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the int32 labels of the first image in the batch, at the height and width of `shape`.

    The association is upsampled before the argmax, so that the boundaries are smooth.
    """
    grid = superpixels.grid
    height, width = np.minimum(shape[:2], MAX_WORKING_SIZE)
    associations = grid.transpose(np.exp(np.asarray(superpixels.log_association[:1])))[0]
    labels = np.zeros((height, width), np.int32)
    max_association = np.zeros((height, width), np.float32)
    for label, (cells, association) in enumerate(zip(grid.neighbours, associations, strict=True)):
        # Padding has the pixel index -1, so it falls into bin 0, which is dropped.
        bins = grid.pixels[cells].ravel() + 1
        dense = np.bincount(bins, weights=association.ravel(), minlength=grid.height * grid.width + 1)[1:]
        upsampled = cv2.resize(dense.reshape(grid.height, grid.width).astype(np.float32), (width, height))
        labels[upsampled > max_association] = label
        np.maximum(max_association, upsampled, out=max_association)
    return cv2.resize(labels, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
