"""The loss terms, and their registry. The `losses` group of a config gives the weight of each term.

A term is a function `(outputs, batch, intermediates)` that returns a scalar, the mean over the images. `outputs` is
the network's `Outputs`. `batch` has "rgb" `[b, h, w, 3]`, "depth" `[b, h, w]` and "mask" `[b, h, w]`, as floats in
[0, 1]. `intermediates` is the Flax collection "intermediates", which `models.sown` reads.
"""

from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from stenet_jax.errors import InputError, get_registered
from stenet_jax.models import Outputs, sown
from stenet_jax.models.superpixels import Superpixels, compute_superpixel_means, spread

__all__ = ["LOSSES", "cross_entropy", "hybrid", "on_every_output"]

Loss = Callable[[Outputs, dict[str, Array], dict[str, Any]], Array]

IMAGE_CHANNEL_WEIGHT = 0.1  # The weight of each image channel in the superpixel loss. The mask has weight 1.
EDGE_BLUR_STDDEV_FRACTION = 0.01  # The standard deviation of the edge loss's blur, as a fraction of the image size.


def cross_entropy(logits: Array, mask: Array) -> Array:
    """Returns the binary cross-entropy, which is the loss of D3Net.

    Args:
      logits: the predicted logits, `[b, h, w]` or any other shape.
      mask: the targets in [0, 1], with the shape of `logits`.

    Returns:
      The mean over all elements, a scalar.

    Raises:
      AssertionError: the shapes differ.
    """
    chex.assert_equal_shape([logits, mask])
    return optax.sigmoid_binary_cross_entropy(logits, mask).mean()


def hybrid(logits: Array, mask: Array) -> Array:
    """Returns the binary cross-entropy plus 1 minus the soft IoU, which is Eq. 10 of the STENet paper.

    Args:
      logits: the predicted logits, `[b, h, w]`.
      mask: the targets in [0, 1], `[b, h, w]`.

    Returns:
      The mean over the images, a scalar.

    Raises:
      AssertionError: the shapes differ.
    """
    return cross_entropy(logits, mask) + _compute_iou_loss(jax.nn.sigmoid(logits), mask)


def on_every_output(term: Callable[[Array, Array], Array]) -> Loss:
    """Returns a loss term that sums `term` over all supervised outputs, such as STENet's levels or D3Net's streams.

    Args:
      term: a function of `logits` and `mask`, both `[b, h, w]`, that returns a scalar.

    Returns:
      A function `(outputs, batch, intermediates)` to add to `LOSSES`. It calls `term` on each of `outputs.logits`.
    """

    def sum_over_outputs(outputs: Outputs, batch: dict[str, Array], _: dict[str, Any]) -> Array:
        return jnp.stack([term(logits, batch["mask"]) for logits in outputs.logits.values()]).sum()

    return sum_over_outputs


def compute_edge_loss(outputs: Outputs, batch: dict[str, Array], _: dict[str, Any]) -> Array:
    """Returns the IoU loss of the saliency map, with each pixel weighted by |blurred mask - mask|."""
    mask = batch["mask"]
    return _compute_iou_loss(outputs.saliency, mask, jnp.abs(_blur_mask(mask) - mask))


def compute_superpixel_loss(_: Outputs, batch: dict[str, Array], intermediates: dict[str, Any]) -> Array:
    """Returns the error with which the finest superpixels reconstruct the mask and their stream's input image.

    This is the reconstruction loss of Jampani et al. (ECCV 2018). It is 0 for a network without superpixels.
    """
    mask = batch["mask"][..., None]
    total = jnp.zeros(())
    stream_superpixels = sown.superpixels(intermediates).get("level1", ())
    stream_images = (batch["rgb"], batch["depth"][..., None])
    for superpixels, image in zip(stream_superpixels, stream_images, strict=False):
        errors = compute_reconstruction_error(superpixels, jnp.concatenate([mask, image], -1))
        total += errors[0] + IMAGE_CHANNEL_WEIGHT * errors[1:].sum()
    return total


def compute_reconstruction_error(superpixels: Superpixels, values: Array) -> Array:
    """Returns the mean squared error [c] of `values` [b, h, w, c] after pooling into `superpixels` and unpooling."""
    grid = superpixels.grid
    weights = jnp.exp(superpixels.log_association)
    grid_shape = (len(values), grid.height, grid.width, values.shape[-1])
    pixels = grid.split(jax.image.resize(values, grid_shape, "linear"))
    reconstruction = spread(grid, weights, compute_superpixel_means(grid, weights, pixels))
    return jnp.square(reconstruction - pixels).sum((1, 2)).mean(0) / (grid.height * grid.width)


LOSSES: dict[str, Loss] = {
    "hybrid": on_every_output(hybrid),
    "bce": on_every_output(cross_entropy),
    "edges": compute_edge_loss,
    "superpixels": compute_superpixel_loss,
}
"""The loss terms by name. After `LOSSES[name] = term`, the config field `losses.<name>` sets the term's weight."""


def compute_losses(
    weights: Mapping[str, float], outputs: Outputs, batch: dict[str, Array], intermediates: dict[str, Any]
) -> dict[str, Array]:
    """Returns the weighted sum under "loss", and each unweighted term under "loss/<name>"."""
    terms = {name: get_registered("loss", name, LOSSES)(outputs, batch, intermediates) for name in weights}
    for name, value in terms.items():
        if jnp.shape(value):
            raise InputError(f"the loss {name!r} must return a scalar, the mean over the images, not {value.shape}")
    total = jnp.stack([weights[name] * value for name, value in terms.items()]).sum()
    return {"loss": total} | {f"loss/{name}": jnp.float32(value) for name, value in terms.items()}


def _compute_iou_loss(saliency: Array, mask: Array, weight: Array | float = 1.0) -> Array:
    """Returns 1 minus the mean soft IoU. Adding 1 to the intersection and union keeps it finite for an empty mask."""
    intersection = (weight * saliency * mask).sum((1, 2))
    union = (weight * (saliency + mask)).sum((1, 2)) - intersection
    return (1 - (intersection + 1) / (union + 1)).mean()


def _blur_mask(mask: Array) -> Array:
    """Applies a Gaussian blur to `mask` [b, h, w], as one matmul for each spatial axis."""
    for axis in (1, 2):
        positions = np.arange(mask.shape[axis])
        stddev = EDGE_BLUR_STDDEV_FRACTION * len(positions)
        kernel = np.exp(-0.5 * np.square((positions[:, None] - positions) / stddev), dtype=np.float32)
        mask = jnp.moveaxis(jnp.moveaxis(mask, axis, -1) @ (kernel / kernel.sum(0)), -1, axis)
    return mask
