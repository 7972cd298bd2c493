"""The paper's equations as explicit loops in float64, on one image [h, w, c] with dense N x M matrices.

This module imports nothing from the package, so that it stays an independent reference.
"""

import math

import numpy as np

TIE_BREAK_PENALTY = 1e-3
TIE_BREAK_OFFSET = (0.137, 0.053)
LOGIT_SCALE = 12
COMPACTNESS = 0.75


def softmax(x):
    exponentials = np.exp(x - np.max(x))
    return exponentials / exponentials.sum()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def layer_norm(params, x):
    normalised = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return normalised * params["scale"] + params["bias"]


def linear(params, x):
    return x @ params["kernel"] + params.get("bias", 0)


def conv(params, x):
    kernel = params["kernel"]
    size = len(kernel)
    padded = np.pad(x, ((size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    output = np.zeros((*x.shape[:2], kernel.shape[-1]))
    for row, column in np.ndindex(x.shape[:2]):
        output[row, column] = np.tensordot(padded[row : row + size, column : column + size], kernel, 3)
    return output + params["bias"]


def apply_ffn(params, x):
    hidden = layer_norm(params["norm"], x)
    hidden = gelu(conv(params["conv1"], hidden))
    hidden = gelu(conv(params["conv2"], hidden))
    return x + linear(params["out"], hidden)


def project_features(params, x, roles):
    """Returns one [N, c] projection of `x` for each letter in `roles`, such as "qkv"."""
    normalised = layer_norm(params["norm"], x.reshape(-1, x.shape[-1]))
    return [linear(params[role], normalised) for role in roles]


def list_head_slices(width, num_heads):
    return [slice(head * width // num_heads, (head + 1) * width // num_heads) for head in range(num_heads)]


def compute_attention(q, k, v):
    return np.array([softmax(k @ query / math.sqrt(len(query))) @ v for query in q])


def compute_cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


class CellGrid:
    """Square cells over a feature map. Throughout, `i` is the index of a pixel and `j` that of a cell."""

    def __init__(self, height, width, cell_size, window_size):
        self.cell_size = cell_size
        self.window_size = window_size
        self.pixels = list(np.ndindex(height, width))
        self.cells = list(np.ndindex(math.ceil(height / cell_size), math.ceil(width / cell_size)))
        self.cell_of_pixel = [self.cells.index((y // cell_size, x // cell_size)) for y, x in self.pixels]

    def is_in_window(self, i, j):
        own_cell = self.cells[self.cell_of_pixel[i]]
        return max(abs(a - b) for a, b in zip(own_cell, self.cells[j], strict=True)) <= self.window_size // 2

    def compute_squared_distance(self, i, j):
        centre = (np.array(self.cells[j]) + 0.5) * self.cell_size
        return np.sum((np.add(self.pixels[i], 0.5) + TIE_BREAK_OFFSET - centre) ** 2) / self.cell_size**2

    def compute_tie_break(self, i, j):
        return TIE_BREAK_PENALTY * self.compute_squared_distance(i, j)

    def compute_cell_means(self, pixels):
        return np.array([pixels[np.equal(self.cell_of_pixel, j)].mean(0) for j in range(len(self.cells))])

    def select_top_superpixels(self, i, scores, k):
        candidates = [j for j in range(len(self.cells)) if self.is_in_window(i, j)]
        return sorted(candidates, key=lambda j: self.compute_tie_break(i, j) - scores[j])[:k]

    def select_top_pixels(self, j, scores, k):
        candidates = [i for i in range(len(self.pixels)) if self.is_in_window(i, j) and np.isfinite(scores[i])]
        return sorted(candidates, key=lambda i: self.compute_tie_break(i, j) - scores[i])[:k]


def compute_association(grid, scores):
    """Returns A of Eq. 1: for each pixel, a softmax over its top 9 superpixels."""
    a = np.zeros_like(scores)
    for i in range(len(a)):
        selected = grid.select_top_superpixels(i, scores[i], 9)
        a[i, selected] = softmax(scores[i, selected])
    return a


def generate_superpixels(params, x, cell_size, window_size=5):
    """Returns the tokens [M, c] and the association [N, M]. `params` determines whether the projections are tied."""
    grid = CellGrid(*x.shape[:2], cell_size, window_size)
    channel_count = x.shape[-1]
    pixels = x.reshape(-1, channel_count)
    tokens = grid.compute_cell_means(pixels)
    for _ in range(2):
        if "project" in params:
            k_p, v_p = project_features(params["project"], pixels, "kv")
            k_s, v_s = project_features(params["project"], tokens, "kv")
            scores = np.zeros((len(tokens), len(pixels)))
            for j, i in np.ndindex(scores.shape):
                similarity = LOGIT_SCALE * compute_cosine(k_p[i], k_s[j])
                scores[j, i] = similarity - COMPACTNESS * grid.compute_squared_distance(i, j)
            a = compute_association(grid, scores.T)
        else:
            q_p, k_p, v_p = project_features(params["pixels"], pixels, "qkv")
            q_s, k_s, v_s = project_features(params["tokens"], tokens, "qkv")
            scores = q_s @ k_p.T / math.sqrt(channel_count)
            a = compute_association(grid, q_p @ k_s.T / math.sqrt(channel_count))
        b = np.zeros(a.T.shape)
        for j in range(len(b)):
            selected = grid.select_top_pixels(j, scores[j], 9 * cell_size**2)
            b[j, selected] = softmax(scores[j, selected])
        pixels = pixels + a @ v_s
        tokens = tokens + b @ v_p
    return tokens, a


def cluster_pixels(x, cell_size, compute_affinity):
    grid = CellGrid(*x.shape[:2], cell_size, 3)
    pixels = x.reshape(-1, x.shape[-1])
    tokens = grid.compute_cell_means(pixels)
    for _ in range(2):
        scores = np.array([[compute_affinity(pixel, token) for token in tokens] for pixel in pixels])
        a = compute_association(grid, scores)
        tokens = a.T @ pixels / a.sum(0)[:, None]
    return tokens, a


def generate_grid_superpixels(params, x, cell_size):
    grid = CellGrid(*x.shape[:2], cell_size, 1)
    tokens = grid.compute_cell_means(x.reshape(-1, x.shape[-1]))
    return tokens, np.eye(len(grid.cells))[grid.cell_of_pixel]


def generate_k_means_superpixels(params, x, cell_size):
    return cluster_pixels(x, cell_size, lambda pixel, token: -np.sum((pixel - token) ** 2))


def generate_self_attention_superpixels(params, x, cell_size):
    tokens, a = cluster_pixels(x, cell_size, lambda pixel, token: pixel @ token / math.sqrt(len(pixel)))
    return tokens + compute_attention(*project_features(params["tokens"], tokens, "qkv")), a


def apply_sagem(params, rgb, depth, tokens, num_heads, literal=False):
    streams = [
        project_features(params[name], x, "qkv") + project_features(params[f"{name}_tokens"], stream_tokens, "qk")
        for name, x, stream_tokens in zip(("rgb", "depth"), (rgb, depth), tokens, strict=True)
    ]
    enhanced = np.zeros_like(streams[0][0])
    for head in list_head_slices(rgb.shape[-1], num_heads):
        scale = math.sqrt(head.stop - head.start)
        shared = []
        for j in range(len(tokens[0])):
            a_rgb, a_depth = (softmax(k[:, head] @ q_s[j, head] / scale) for _, k, _, q_s, _ in streams)
            product = a_rgb * a_depth
            shared.append(product if literal else product / np.sum(product))
        for q, _, v, _, k_s in streams:
            enhanced[:, head] += compute_attention(q[:, head], k_s[:, head], np.array(shared) @ v[:, head])
    return apply_ffn(params["ffn"], rgb + depth + enhanced.reshape(rgb.shape))


def select_pixel_groups(grid, a_rgb, a_depth, k):
    """Returns the indices of each superpixel's top `k` pixels under the joint association of Eq. 6."""
    with np.errstate(divide="ignore"):
        joint = np.log(a_rgb * a_depth)
    return [grid.select_top_pixels(j, joint[:, j], k) for j in range(joint.shape[1])]


def apply_salrm(params, rgb, depth, groups, num_heads):
    q, v_rgb = project_features(params["rgb"], rgb, "qv")
    k, v_depth = project_features(params["depth"], depth, "kv")
    total = 0
    for x, v, ffn_name in ((rgb, v_rgb, "rgb_ffn"), (depth, v_depth, "depth_ffn")):
        refined = np.zeros_like(v)
        selection_counts = np.zeros((len(v), 1))
        for group in filter(None, groups):
            selection_counts[group] += 1
            for head in list_head_slices(rgb.shape[-1], num_heads):
                refined[group, head] += compute_attention(q[group, head], k[group, head], v[group, head])
        refined /= np.maximum(selection_counts, 1)
        total += apply_ffn(params[ffn_name], x + refined.reshape(x.shape))
    return total


def apply_view_mixed_attention(params, queries, context, num_heads, patch_size):
    height, width, channel_count = queries.shape
    heads = list_head_slices(channel_count, num_heads)
    inputs = {"q": queries, "k": context, "v": context}

    padding = (0, -height % patch_size), (0, -width % patch_size), (0, 0)
    q, k, v = (np.pad(linear(params[f"spatial_{role}"], x), padding) for role, x in inputs.items())
    spatial = np.zeros_like(q)
    for head in heads:
        patches = [
            np.s_[top : top + patch_size, left : left + patch_size, head]
            for top in range(0, height, patch_size)
            for left in range(0, width, patch_size)
        ]
        patch_qkv = [np.array([x[patch].ravel() for patch in patches]) for x in (q, k, v)]
        for patch, token in zip(patches, compute_attention(*patch_qkv), strict=True):
            spatial[patch] = token.reshape(patch_size, patch_size, -1)
    spatial = linear(params["spatial_out"], spatial[:height, :width])

    q, k, v = (linear(params[f"channel_{role}"], x).reshape(-1, channel_count) for role, x in inputs.items())
    channel = np.hstack([compute_attention(q[:, head].T, k[:, head].T, v[:, head].T).T for head in heads])
    channel = linear(params["channel_out"], channel).reshape(queries.shape)

    alpha, beta = sigmoid(params["gates"])
    return alpha * spatial + beta * channel


def apply_vam(params, rgb, depth, num_heads, patch_size):
    rgb_normalised = layer_norm(params["rgb_norm"], rgb)
    depth_normalised = layer_norm(params["depth_norm"], depth)
    rgb_update = apply_view_mixed_attention(params["rgb"], rgb_normalised, depth_normalised, num_heads, patch_size)
    depth_update = apply_view_mixed_attention(params["depth"], depth_normalised, rgb_normalised, num_heads, patch_size)
    return apply_ffn(params["ffn"], rgb + depth + rgb_update + depth_update)


def apply_cross_attention(params, rgb, depth, num_heads, mix_values):
    q_rgb, k_rgb, v_rgb = project_features(params["rgb"], rgb, "qkv")
    q_depth, k_depth, v_depth = project_features(params["depth"], depth, "qkv")
    head_outputs = [
        mix_values(q_rgb[:, head], k_depth[:, head], v_depth[:, head])
        + mix_values(q_depth[:, head], k_rgb[:, head], v_rgb[:, head])
        for head in list_head_slices(rgb.shape[-1], num_heads)
    ]
    return apply_ffn(params["ffn"], rgb + depth + np.hstack(head_outputs).reshape(rgb.shape))


def compute_channel_context(q, k, v):
    return q @ np.array([softmax(k.T @ column / math.sqrt(len(k))) for column in v.T]).T


def apply_channel_gate(params, x):
    squeezed = gelu(linear(params["squeeze"], x.mean((0, 1))))
    return x * sigmoid(linear(params["excite"], squeezed))


def apply_spatial_gate(params, x):
    return x * sigmoid(conv(params["conv"], np.dstack([x.mean(-1), x.max(-1)])))


def apply_gated_module(params, rgb, depth, apply_gate):
    rgb_output = apply_ffn(params["rgb_ffn"], rgb + apply_gate(params["rgb"], rgb))
    depth_output = apply_ffn(params["depth_ffn"], depth + apply_gate(params["depth"], depth))
    return rgb_output + depth_output


def compute_hybrid_loss(logits, masks):
    losses = []
    for image_logits, mask in zip(logits, masks, strict=True):
        entropy = intersection = union = 0
        for saliency, target in zip(sigmoid(image_logits.ravel()), mask.ravel(), strict=True):
            entropy -= target * math.log(saliency) + (1 - target) * math.log(1 - saliency)
            intersection += saliency * target
            union += saliency + target - saliency * target
        losses.append(entropy / mask.size + 1 - (intersection + 1) / (union + 1))
    return np.mean(losses)
