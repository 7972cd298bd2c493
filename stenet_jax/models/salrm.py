"""The Superpixel Attention Local Refining Module (section III-D), for N pixels and M superpixels."""

from typing import Annotated, ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.models.fields import HeadCount, ValidatedModule, check_head_count
from stenet_jax.models.layers import FFN, Project, flatten_spatial
from stenet_jax.models.superpixels import Superpixels
from stenet_jax.ops.reference.attention import attend
from stenet_jax.utils.schema import Setting


class TopKSelection(NamedTuple):
    """The top-k pixels of each superpixel, in descending order of association.

    Attributes:
      pixels: indices into the flattened feature map, `[b, M, k]`.
      valid: a mask, `[b, M, k]`, which is false for the padding of a superpixel that has fewer than k pixels.
    """

    pixels: Array
    valid: Array


def pick(rgb: Superpixels, depth: Superpixels, k: int) -> TopKSelection:
    """Returns Eq. 6 and its top-k: for each superpixel, the `k` pixels with the largest joint association."""
    grid = rgb.grid
    # The product of Eq. 6 can underflow, so it is computed as a sum of logarithms.
    log_joint = jax.lax.stop_gradient(rgb.log_association + depth.log_association) + grid.ranking_bias
    rows = grid.transpose(log_joint).reshape(*log_joint.shape[:2], -1)  # [b, M, slots·cell²]
    top_scores, top_indices = jax.lax.top_k(rows, min(k, rows.shape[-1]))
    window_pixels = jnp.asarray(grid.pixels)[grid.neighbours].reshape(1, *rows.shape[1:])
    pixels = jnp.take_along_axis(window_pixels, top_indices, axis=2)
    return TopKSelection(pixels=jnp.maximum(pixels, 0), valid=top_scores > -jnp.inf)


def compute_selection_mask(selection: TopKSelection, pixel_count: int) -> Array:
    """Returns a mask [b, N] of the pixels that at least one superpixel selects."""

    def compute_image_mask(pixels: Array, valid: Array) -> Array:
        return jnp.zeros(pixel_count, bool).at[pixels].max(valid)

    return jax.vmap(compute_image_mask)(selection.pixels, selection.valid)


def gather(x: Array, picks: TopKSelection) -> Array:
    """Returns the selected pixels of `x` [b, N, c], as [b, M, k, c]."""
    return jax.vmap(lambda features, pixels: features[pixels])(x, picks.pixels)


def local_attention(q: Array, k: Array, values: tuple[Array, Array], valid: Array, heads: int) -> list[Array]:
    """Returns Eq. 7 and 8: the attention of RGB queries on depth keys, applied to the values of each modality.

    `q`, `k`, both `values` and both results are [b, M, k, c]. `valid` is [b, M, k].
    """
    shape_by_head = (*q.shape[:-1], heads, -1)
    joint_values = jnp.concatenate([v.reshape(shape_by_head) for v in values], -1).reshape(*q.shape[:-1], -1)
    # The selection is sorted, so the valid pixels come first and a length is enough to mask the rest.
    refined = attend(q, k, joint_values, heads, lengths=valid.sum(-1))
    return [modality.reshape(q.shape) for modality in jnp.split(refined.reshape(shape_by_head), 2, -1)]


def scatter(groups: Array, picks: TopKSelection, count: int) -> Array:
    """Returns `groups` [b, M, k, c] as [b, N, c], where N is `count`.

    A pixel that is selected several times gets the mean, and one that is not selected gets 0.
    """

    @jax.vmap
    def sum_by_pixel(values: Array, pixels: Array) -> Array:
        return jnp.zeros((count, values.shape[-1])).at[pixels].add(values)

    weights = picks.valid[..., None].astype(jnp.float32)
    sums = sum_by_pixel(groups * weights, picks.pixels)
    selection_counts = sum_by_pixel(weights, picks.pixels)
    return (sums / jnp.maximum(selection_counts, 1)).astype(groups.dtype)


class SALRM(ValidatedModule):
    """Local cross-modal attention among the top-`k` pixels of each superpixel (section III-D, Eq. 6 to 9).

    Raises:
      InputError: if a field is invalid.
    """

    heads: HeadCount = 2
    k: Annotated[
        int | None,
        Setting("The number of pixels selected for each superpixel. None stands for the area of a cell.", minimum=1),
    ] = None
    uses_superpixels: ClassVar[bool] = True

    @nn.compact
    def __call__(self, rgb: Array, depth: Array, superpixels: tuple[Superpixels, Superpixels]) -> Array:
        """Fuses both modalities within each superpixel, and sows the selected pixels as "picks".

        Args:
          rgb: RGB features, `[b, h, w, c]`.
          depth: depth features, `[b, h, w, c]`.
          superpixels: the superpixels of `rgb` and of `depth`, on the same grid.

        Returns:
          The refined features, `[b, h, w, c]`.

        Raises:
          InputError: if `heads` does not divide `c`.
        """
        chex.assert_rank(rgb, 4)
        chex.assert_equal_shape([rgb, depth])
        check_head_count(self, rgb.shape[-1])
        rgb_superpixels, depth_superpixels = superpixels
        selection = pick(rgb_superpixels, depth_superpixels, self.k or rgb_superpixels.grid.cell**2)
        self.sow("intermediates", "picks", selection)

        q, v_rgb = Project("qv", name="rgb")(flatten_spatial(rgb))
        k, v_depth = Project("kv", name="depth")(flatten_spatial(depth))
        q, v_rgb, k, v_depth = (gather(x, selection) for x in (q, v_rgb, k, v_depth))
        rgb_groups, depth_groups = local_attention(q, k, (v_rgb, v_depth), selection.valid, self.heads)

        pixel_count = rgb.shape[1] * rgb.shape[2]
        y_rgb = scatter(rgb_groups, selection, pixel_count).reshape(rgb.shape)
        y_depth = scatter(depth_groups, selection, pixel_count).reshape(rgb.shape)
        return FFN(name="rgb_ffn")(rgb + y_rgb) + FFN(name="depth_ffn")(depth + y_depth)  # Eq. 9
