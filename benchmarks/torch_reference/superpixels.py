"""The superpixel generator, SAGEM and SALRM."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_reference.layers import (
    FFN,
    merge_heads,
    split_heads,
    to_nchw,
    to_nhwc,
)
from stenet_jax import models
from stenet_jax.models import grid
from stenet_jax.models.superpixels import LOGIT_SCALE

MASKED_LOGIT = -1e30


class QKVProjection(nn.Module):
    def __init__(self, channels: int, roles: str = "qkv") -> None:
        super().__init__()
        self.roles = roles
        self.norm = nn.LayerNorm(channels)
        for role in roles:
            self.add_module(role, nn.Linear(channels, channels, bias=role != "k"))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.norm(x.flatten(1, -2))
        return [getattr(self, role)(x) for role in self.roles]


def make_ranking_bias(feature_size: int, cell_size: int, window_size: int) -> Tensor:
    """Returns [pixels, superpixels]: a small tie-breaking penalty inside each pixel's window, and -inf outside it."""
    grid_size = math.ceil(feature_size / cell_size)
    pixels = torch.cartesian_prod(torch.arange(feature_size), torch.arange(feature_size))[:, None]
    cells = torch.cartesian_prod(torch.arange(grid_size), torch.arange(grid_size))
    offsets = (pixels + 0.5 + torch.tensor(grid.TIE_BREAK_OFFSET)) / cell_size - cells - 0.5
    is_in_window = (pixels // cell_size - cells).abs().amax(-1) <= window_size // 2
    return torch.where(is_in_window, -grid.TIE_BREAK_PENALTY * offsets.square().sum(-1), -torch.inf)


def keep_top_k_logits(scores: Tensor, ranking_bias: Tensor, k: int) -> Tensor:
    """Returns `scores` with -inf everywhere except at the top `k` entries inside the window."""
    biased_scores = scores.detach().float() + ranking_bias
    top_scores = biased_scores.topk(min(k, biased_scores.shape[-1]), sorted=False).values
    is_masked = (biased_scores < top_scores.amin(-1, keepdim=True)) | (ranking_bias < -1)
    return scores.float().masked_fill(is_masked, -torch.inf)


class Generator(nn.Module):
    def __init__(self, channels: int, cell_size: int) -> None:
        super().__init__()
        self.cell_size = cell_size
        self.project = QKVProjection(channels, "kv")

    def forward(self, x: Tensor, ranking_bias: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the superpixel tokens and the logarithm of the association."""
        pixels = x.flatten(1, 2)
        tokens = to_nhwc(F.avg_pool2d(to_nchw(x), self.cell_size, ceil_mode=True)).flatten(1, 2)
        distance_penalty = ranking_bias.nan_to_num(neginf=0) * models.Generator.compactness / -grid.TIE_BREAK_PENALTY
        for is_last_iteration in (False, True):
            k_p, v_p = self.project(pixels)
            k_s, v_s = self.project(tokens)
            scores = F.normalize(k_p, dim=-1) @ (LOGIT_SCALE * F.normalize(k_s, dim=-1)).mT - distance_penalty
            log_a = keep_top_k_logits(scores, ranking_bias, 9).log_softmax(-1)
            token_attention = keep_top_k_logits(scores.mT, ranking_bias.T, 9 * self.cell_size**2).softmax(-1)
            if not is_last_iteration:
                pixels = pixels + log_a.exp() @ v_s
            tokens = tokens + token_attention @ v_p
        return tokens, log_a


class SAGEM(nn.Module):
    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.rgb = QKVProjection(channels)
        self.depth = QKVProjection(channels)
        self.ffn = FFN(channels)
        self.rgb_tokens = QKVProjection(channels, "qk")
        self.depth_tokens = QKVProjection(channels, "qk")

    def forward(self, rgb: Tensor, depth: Tensor, rgb_tokens: Tensor, depth_tokens: Tensor) -> Tensor:
        # Each modality has q, k and v of its pixels, and q_s and k_s of its superpixels.
        projections = [
            [*self.rgb(rgb), *self.rgb_tokens(rgb_tokens)],
            [*self.depth(depth), *self.depth_tokens(depth_tokens)],
        ]
        modalities = [[split_heads(x, self.num_heads) for x in projection] for projection in projections]
        shared_attention = sum(q_s @ k.mT * k.shape[-1] ** -0.5 for _, k, _, q_s, _ in modalities).softmax(-1)
        enhanced = sum(F.scaled_dot_product_attention(q, k_s, shared_attention @ v) for q, _, v, _, k_s in modalities)
        return self.ffn(rgb + depth + merge_heads(enhanced).reshape(rgb.shape))


class SALRM(nn.Module):
    def __init__(self, channels: int, num_heads: int, top_k: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.top_k = top_k
        self.rgb = QKVProjection(channels, "qv")
        self.depth = QKVProjection(channels, "kv")
        self.rgb_ffn = FFN(channels)
        self.depth_ffn = FFN(channels)

    def forward(self, rgb: Tensor, depth: Tensor, joint_log_a: Tensor) -> Tensor:
        top_scores, top_pixels = joint_log_a.detach().mT.topk(self.top_k)
        is_valid = top_scores > MASKED_LOGIT
        indices = top_pixels.flatten(1)[..., None].expand(-1, -1, rgb.shape[-1])

        def gather_pixels(x: Tensor) -> Tensor:
            return split_heads(x.gather(1, indices).unflatten(1, (-1, self.top_k)), self.num_heads)

        projections = [*self.rgb(rgb), *self.depth(depth)]
        q, v_rgb, k, v_depth = (gather_pixels(x) for x in projections)
        attention = q @ k.mT * q.shape[-1] ** -0.5
        attention = attention.masked_fill(~is_valid[:, :, None, None], MASKED_LOGIT).softmax(-1)

        weights = is_valid.flatten(1)[..., None].float()
        zeros = torch.zeros_like(projections[0], dtype=torch.float32)
        selection_counts = zeros[..., :1].scatter_add(1, indices[..., :1], weights).clamp(min=1)

        def compute_update(v: Tensor) -> Tensor:
            """Returns each pixel's attention output, averaged over the superpixels that selected it."""
            total = zeros.scatter_add(1, indices, merge_heads(attention @ v).flatten(1, 2) * weights)
            return (total / selection_counts).reshape(rgb.shape)

        rgb_update = compute_update(v_rgb)
        depth_update = compute_update(v_depth)
        return self.rgb_ffn(rgb + rgb_update) + self.depth_ffn(depth + depth_update)
