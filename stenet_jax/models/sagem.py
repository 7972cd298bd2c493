"""The Superpixel Attention Global Enhancing Module (section III-C), for N pixels and M superpixels."""

from typing import Annotated, ClassVar

import chex
import flax.linen as nn
from jax import Array

from stenet_jax.models.fields import HeadCount, ValidatedModule, check_head_count
from stenet_jax.models.layers import FFN, Project, flatten_spatial
from stenet_jax.models.superpixels import Superpixels
from stenet_jax.ops.reference.attention import attend, merge_heads, softmax, split_heads
from stenet_jax.ops.reference.dense import einsum
from stenet_jax.utils.schema import Setting


def pixel_logits(q_s: Array, k: Array, heads: int) -> Array:
    """Returns Eq. 2 before its softmax, [b, heads, M, N]: superpixel queries [b, M, c] on pixel keys [b, N, c]."""
    q_s = split_heads(q_s, heads)
    k = split_heads(k, heads)
    return einsum("bhmd,bhnd->bhmn", q_s * k.shape[-1] ** -0.5, k)


def shared_attention(rgb_logits: Array, depth_logits: Array, literal: bool = False) -> Array:
    """Returns Eq. 3, [b, heads, M, N]: the product of both modalities' attention, renormalised over the pixels.

    `literal` omits the renormalisation. Rows then sum to about 1/N, so the branch starts at 1e-4 of its input.
    """
    if literal:
        return softmax(rgb_logits) * softmax(depth_logits)
    return softmax(rgb_logits + depth_logits)


def redistribute(shared: Array, q: Array, k_s: Array, v: Array) -> Array:
    """Returns Eq. 4 and one modality's term of Eq. 5, [b, N, c].

    The attention `shared` [b, heads, M, N] pools the pixel values `v` [b, N, c] into superpixel values. The pixel
    queries `q` [b, N, c] then attend to those through the superpixel keys `k_s` [b, M, c].
    """
    heads = shared.shape[1]
    v_s = einsum("bhmn,bhnd->bhmd", shared.astype(v.dtype), split_heads(v, heads), dtype=v.dtype)
    return attend(q, k_s, merge_heads(v_s), heads)


class SAGEM(ValidatedModule):
    """Global cross-modal attention through M superpixels, instead of N x N pixel pairs (section III-C, Eq. 2 to 5).

    Raises:
      InputError: if a field is invalid.
    """

    heads: HeadCount = 2
    literal: Annotated[
        bool,
        Setting("Whether Eq. 3 multiplies two softmaxes as printed, without renormalisation."),
    ] = False
    uses_superpixels: ClassVar[bool] = True

    @nn.compact
    def __call__(self, rgb: Array, depth: Array, superpixels: tuple[Superpixels, Superpixels]) -> Array:
        """Fuses both modalities with global context.

        Args:
          rgb: RGB features, `[b, h, w, c]`.
          depth: depth features, `[b, h, w, c]`.
          superpixels: the superpixels of `rgb` and of `depth`, each with tokens `[b, M, c]`.

        Returns:
          The enhanced features, `[b, h, w, c]`.

        Raises:
          InputError: if `heads` does not divide `c`.
        """
        chex.assert_rank(rgb, 4)
        chex.assert_equal_shape([rgb, depth])
        check_head_count(self, rgb.shape[-1])

        def project_modality(name: str, x: Array, tokens: Array) -> tuple[Array, tuple[Array, Array, Array]]:
            """Returns the logits of Eq. 2, and the operands of Eq. 4 and 5."""
            q, k, v = Project("qkv", name=name)(flatten_spatial(x))
            q_s, k_s = Project("qk", name=f"{name}_tokens")(tokens)
            return pixel_logits(q_s, k, self.heads), (q, k_s, v)

        rgb_superpixels, depth_superpixels = superpixels
        rgb_logits, rgb_operands = project_modality("rgb", rgb, rgb_superpixels.tokens)
        depth_logits, depth_operands = project_modality("depth", depth, depth_superpixels.tokens)
        shared = shared_attention(rgb_logits, depth_logits, self.literal)
        enhanced = redistribute(shared, *rgb_operands) + redistribute(shared, *depth_operands)
        return FFN(name="ffn")(rgb + depth + enhanced.reshape(rgb.shape))
