"""Masks and saliency maps that cover the edge cases of the metrics."""

import cv2
import numpy as np

MASK_KINDS = ["empty", "full", "pixel", "border", "corner", "blobs", "speckle", "grey"]
MAP_KINDS = ["black", "white", "constant", "noise", "narrow", "two levels", "blurred", "perfect", "inverse", "patch"]


def make_mask(kind, shape, rng):
    mask = np.zeros(shape, np.uint8)
    if kind == "full":
        mask[:] = 255
    elif kind == "pixel":
        mask[rng.integers(shape[0]), rng.integers(shape[1])] = 255
    elif kind == "border":
        mask[[0, -1]] = 255
        mask[:, [0, -1]] = 255
    elif kind == "corner":
        mask[-1, -1] = 255
    elif kind == "blobs":
        mask[cv2.resize(rng.random((4, 4)), shape[::-1], interpolation=cv2.INTER_CUBIC) > 0.7] = 255
    elif kind == "speckle":
        mask[rng.random(shape) < 0.05] = 255
    elif kind == "grey":
        mask[:] = rng.choice([0, 127, 128, 129, 255], shape)
    return mask


def make_map(kind, mask, rng):
    shape = mask.shape
    patch = np.full(shape, rng.integers(1, 255))
    patch[0, 0] = 0
    patch[0, -1] = 255
    return {
        "black": np.zeros(shape),
        "white": np.full(shape, 255),
        "constant": np.full(shape, rng.integers(1, 255)),
        "noise": rng.integers(0, 256, shape),
        "narrow": rng.integers(90, 97, shape),
        "two levels": rng.choice([40, 200], shape),
        "blurred": cv2.GaussianBlur(np.roll(mask, 2, 1), (0, 0), 2),
        "perfect": mask,
        "inverse": 255 - mask,
        "patch": patch,
    }[kind].astype(np.uint8)
