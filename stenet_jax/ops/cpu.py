"""CPU implementations. Each computes the same values as the reference implementation of its operation.

Most have a custom VJP, so they support `grad` but not `jvp`. `python -m benchmarks.rewrites` measures the speedup of
each on a whole network. An implementation must gain at least 5 % of the run time or compile time to be included.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stenet_jax.ops.reference.calls import call_function
from stenet_jax.ops.registry import get_reference, make_implementations

# On smaller feature maps, a kernel gradient in strips saves less time than it takes to compile.
MIN_STRIP_PIXELS = 48 * 48
# With fewer channels, im2col costs more time than half precision saves.
MIN_IM2COL_CHANNELS = 256
INT32_MIN = -(2**31)

_reference_conv = get_reference("conv")

# Calls. XLA optimises a function once if it is inlined late, and then generates the code of equal kernels once.

call_shared = jax.jit(call_function, static_argnums=0, inline=jax.Inline.XLA_LATE)


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    """Shares its kernels. Fused with its neighbours, each normalisation would be compiled separately."""
    return call_shared(_bind_epsilon(epsilon), x.reshape(-1, x.shape[-1]), scale, bias).reshape(x.shape)


@functools.cache
def _bind_epsilon(epsilon: float) -> Callable[..., Array]:
    return functools.partial(get_reference("layer_norm"), epsilon=epsilon)


# Matmuls. XLA has a fast bfloat16 kernel only for those with a float32 result.


def _contract_to_float32(spec: str, a: Array, b: Array) -> Array:
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def linear(rows: Array, kernel: Array, bias: Array | None = None) -> Array:
    y = _matmul(rows, kernel)
    if bias is not None:
        y += bias
    return y.astype(rows.dtype)


@jax.custom_vjp
def _matmul(rows: Array, kernel: Array) -> Array:
    return _contract_to_float32("ni,io->no", rows, kernel.astype(rows.dtype))


def _compute_matmul_vjp(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    rows, kernel = operands
    cotangent = cotangent.astype(rows.dtype)
    rows_gradient = _contract_to_float32("no,io->ni", cotangent, kernel.astype(rows.dtype))
    # XLA would fold a 2D transpose into the matmul, which would then not use the fast kernel.
    rows_3d = rows.reshape(len(rows), -1, math.gcd(len(kernel), 2))
    transposed_rows = rows_3d.transpose(1, 2, 0).reshape(rows.shape[::-1])
    return (
        rows_gradient.astype(rows.dtype),
        _contract_to_float32("in,no->io", transposed_rows, cotangent).astype(kernel.dtype),
    )


_matmul.defvjp(lambda rows, kernel: (_matmul(rows, kernel), (rows, kernel)), _compute_matmul_vjp)


@jax.custom_vjp
def add_bias(scores: Array, bias: Array) -> Array:
    return scores + bias


def _compute_add_bias_vjp(bias: Array, cotangent: Array) -> tuple[Array, Array]:
    rows = cotangent.reshape(-1, bias.size)
    # A matmul with ones is faster than a sum over rows. It needs two rows of ones: XLA simplifies one row to a sum.
    column_sums = (jnp.ones((2, len(rows))) @ rows)[0]
    return cotangent, column_sums.reshape(bias.shape)


add_bias.defvjp(lambda scores, bias: (scores + bias, bias), _compute_add_bias_vjp)

# Convolutions. XLA runs them in float32 for every input dtype, and computes their kernel gradients slowly.


def conv(x: Array, kernel: Array, stride: int = 1, padding: int | None = None) -> Array:
    channel_count = x.shape[-1]
    kernel_size = len(kernel)
    if kernel.shape[2] != channel_count:  # The convolution is grouped.
        return _reference_conv(x, kernel, stride, padding)
    if padding is None and x.dtype != jnp.float32 and (kernel_size == 1 or channel_count >= MIN_IM2COL_CHANNELS):
        patches = _extract_half_precision_patches(x, kernel_size, stride)
        y = linear(patches.reshape(-1, patches.shape[-1]), kernel.reshape(patches.shape[-1], -1))
        return y.reshape(*patches.shape[:3], -1)
    return _apply_conv(x, kernel, stride, kernel_size // 2 if padding is None else padding)


def _extract_patches(x: Array, size: int, stride: int) -> Array:
    """Returns the `size` x `size` inputs of each output pixel, concatenated along the channels (im2col)."""
    height, width = x.shape[1:3]
    radius = size // 2
    padded = jnp.pad(x, ((0, 0), (radius, radius), (radius, radius), (0, 0)))
    shifted = [padded[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)]
    return jnp.concatenate(shifted, -1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _extract_half_precision_patches(x: Array, size: int, stride: int) -> Array:
    """Copies the values as integers, because XLA would convert floats to float32 and back."""
    return _extract_patches(x.view(jnp.uint16), size, stride).view(x.dtype)


_extract_half_precision_patches.defjvp(
    lambda size, stride, primals, tangents: (
        _extract_half_precision_patches(primals[0], size, stride),
        _extract_patches(tangents[0], size, stride),
    )
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _apply_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    return _reference_conv(x, kernel, stride, padding)


def _compute_conv_vjp(
    stride: int, padding: int, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    """Keeps the layout of the forward pass. Inside a loop, XLA runs any other layout 30 times as slowly."""
    x, kernel = operands
    kernel_size = len(kernel)
    convolve = functools.partial(
        lax.conv_general_dilated, window_strides=(1, 1), dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    # The padded pixels at the end of each axis that no window of the forward pass covers.
    remainders = [(size + 2 * padding - kernel_size) % stride for size in x.shape[1:3]]
    margin = kernel_size - 1 - padding
    x_gradient = convolve(
        cotangent,
        kernel[::-1, ::-1].swapaxes(2, 3),
        padding=[(margin, margin + remainder) for remainder in remainders],
        lhs_dilation=(stride, stride),
    )
    if (kernel_size, stride, padding) == (3, 1, 1) and x.shape[1] * x.shape[2] >= MIN_STRIP_PIXELS:
        return x_gradient, _compute_kernel_gradient_in_strips(x, cotangent)
    kernel_gradient = convolve(
        x.transpose(3, 1, 2, 0),
        cotangent.transpose(1, 2, 0, 3),
        padding=[(padding, padding - remainder) for remainder in remainders],
        rhs_dilation=(stride, stride),
    )
    return x_gradient, kernel_gradient.transpose(1, 2, 0, 3)


def _compute_kernel_gradient_in_strips(x: Array, cotangent: Array) -> Array:
    """Returns the kernel gradient of a 3x3 convolution, by matmuls over strips of rows that fit in the CPU cache."""
    batch_size, height, width, channel_count = x.shape
    divisors = [count for count in range(1, height + 1) if height % count == 0]
    strip_height = max((count for count in divisors if count * width <= 1024), default=1)

    # `patch_indices` [strip pixels, 9] indexes `padded_pixels`, relative to the start of a strip.
    padded_pixels = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(-1, channel_count)
    strip_indices = np.arange((strip_height + 2) * (width + 2)).reshape(strip_height + 2, width + 2)
    patch_indices = np.lib.stride_tricks.sliding_window_view(strip_indices, (3, 3)).reshape(-1, 9)
    start_rows = np.arange(batch_size)[:, None] * (height + 2) + np.arange(0, height, strip_height)
    start_indices = start_rows.ravel() * (width + 2)

    def accumulate_strip(gradient: Array, strip: tuple[Array, Array]) -> tuple[Array, None]:
        start_index, strip_cotangent = strip
        patches = padded_pixels.take(start_index + patch_indices, axis=0, mode="clip").reshape(len(patch_indices), -1)
        return gradient + _contract_to_float32("on,ni->oi", strip_cotangent, patches), None

    strip_cotangents = cotangent.reshape(len(start_indices), len(patch_indices), -1).swapaxes(1, 2)
    gradient = jnp.zeros((cotangent.shape[-1], 9 * channel_count))
    gradient, _ = lax.scan(accumulate_strip, gradient, (jnp.asarray(start_indices), strip_cotangents))
    return gradient.T.reshape(3, 3, channel_count, -1).astype(x.dtype)


_apply_conv.defvjp(lambda x, kernel, *settings: (_reference_conv(x, kernel, *settings), (x, kernel)), _compute_conv_vjp)


@jax.custom_vjp
def depthwise_conv(x: Array, kernel: Array) -> Array:
    """Sums shifted copies of `x`, which is tens of times faster than XLA's grouped convolution."""
    shift_input = _make_shift_function(x, len(kernel))
    weights = kernel.reshape(-1, kernel.shape[-1])
    y = jnp.zeros(())
    for tap in range(len(weights)):
        y += shift_input(tap) * weights[tap]
    return y.astype(x.dtype)


def _make_shift_function(x: Array, size: int) -> Callable[[Array | int], Array]:
    """Returns a function from the flat index of a tap of a `size` x `size` kernel to `x` shifted by its offset."""
    radius = size // 2
    padded = jnp.pad(x.astype(jnp.float32), ((0, 0), (radius, radius), (radius, radius), (0, 0)))
    return lambda tap: lax.dynamic_slice(padded, (0, tap // size, tap % size, 0), x.shape)


def _compute_depthwise_conv_vjp(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = operands
    shift_input = _make_shift_function(x, len(kernel))
    tap_gradients = lax.map(lambda tap: (shift_input(tap) * cotangent).sum((0, 1, 2)), jnp.arange(len(kernel) ** 2))
    x_gradient = depthwise_conv(cotangent, kernel[::-1, ::-1])
    return x_gradient, tap_gradients.reshape(kernel.shape).astype(kernel.dtype)


depthwise_conv.defvjp(lambda x, kernel: (depthwise_conv(x, kernel), (x, kernel)), _compute_depthwise_conv_vjp)


def max_pool(x: Array, size: int = 2) -> Array:
    """Pools by comparisons, because the gradient of XLA's windowed maximum is slow. Ties go to the lowest index."""
    for axis in (2, 1):
        output_size = (x.shape[axis] + size - 2) // 2
        padding = [(0, 0, 0)] * x.ndim
        padding[axis] = (2 * (size - 2), 2 * output_size - x.shape[axis], 0)
        padded = lax.pad(x, jnp.array(-jnp.inf, x.dtype), padding)
        pairs = padded.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        even, odd = jnp.unstack(pairs, axis=axis + 1)
        x = jnp.where(odd > even, odd, even)
        if size == 3:  # The window of each pair also contains the second element of the previous pair.
            previous_odd = lax.slice_in_dim(odd, 0, -1, axis=axis)
            x = lax.slice_in_dim(x, 1, None, axis=axis)
            x = jnp.where(x > previous_odd, x, previous_odd)
    return x


def compute_row_top_k_mask(scores: Array, k: int) -> Array:
    """Finds the `k`-th largest score by binary search. For a third of a row, `lax.top_k` is a slow sort."""
    row_length = scores.shape[-1]
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)  # These integers have the same order as the floats.
    kth_key = _find_kth_largest(keys, k, bit_count=32)
    is_above = keys > kth_key
    # Ties go to the lowest index. A second search is faster than a cumulative sum.
    tie_priorities = jnp.where(keys == kth_key, jnp.arange(row_length, 0, -1), 0) + INT32_MIN
    remaining_count = k - is_above.sum(-1, keepdims=True)
    min_priority = _find_kth_largest(tie_priorities, remaining_count, bit_count=row_length.bit_length())
    return is_above | (tie_priorities >= min_priority)


def _find_kth_largest(keys: Array, k: Array | int, bit_count: int) -> Array:
    """Returns the `k`-th largest of each row of int32 `keys`, which must be below `INT32_MIN + 2**bit_count`."""

    def try_bit(threshold: Array, bit: Array) -> tuple[Array, None]:
        candidate = threshold + (1 << bit)
        key_count = (keys >= candidate).sum(-1, jnp.float32, keepdims=True)
        return jnp.where(key_count >= k, candidate, threshold), None

    threshold, _ = lax.scan(try_bit, jnp.full_like(keys[..., :1], INT32_MIN), jnp.arange(bit_count)[::-1])
    return threshold


IMPLEMENTATIONS = make_implementations(
    call=call_shared,
    layer_norm=layer_norm,
    linear=linear,
    add_bias=add_bias,
    conv=conv,
    depthwise_conv=depthwise_conv,
    max_pool=max_pool,
    top_k_of_rows=compute_row_top_k_mask,
)
