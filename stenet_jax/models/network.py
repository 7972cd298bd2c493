"""The interface of a network, on which training, prediction and export depend."""

from typing import Any, ClassVar, NamedTuple

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.errors import InputError
from stenet_jax.models.backbones.backbone import Placed
from stenet_jax.models.layers import initialisers

Variables = dict[str, Any]
"""The Flax variables of a network: the collection "params", and with a ResNet also "frozen"."""

Dimension = int | Any  # A size, or a dimension from `jax.export.symbolic_shape`, whose class is private to JAX.


class Outputs(NamedTuple):
    """The result of a network. All maps are float32, `[b, h, w]` at the input size.

    Attributes:
      saliency: the prediction, in [0, 1].
      logits: the maps that the loss compares with the mask, by name.
    """

    saliency: Array
    logits: dict[str, Array]


class Network(nn.Module):
    """The base class of a complete model. The fields of a subclass are its settings: plain values with defaults.

    Attributes:
      size: the height and width that inputs are resized to.
      dtype: the compute precision. Parameters are always float32.
      remat: whether to recompute activations in the backward pass, to save memory.
      losses: the default weight of each loss term, by name.
      works_without_depth: whether it can predict from RGB alone, even if it was always trained with depth.
      formerly: the values of settings that an older saved model lacks, where they differ from the defaults.
    """

    size: int = 224
    dtype: str = "float32"
    remat: bool = False
    losses: ClassVar[dict[str, float]] = {"hybrid": 1.0}
    works_without_depth: ClassVar[bool] = False
    formerly: ClassVar[dict[str, Any]] = {}

    def __call__(self, rgb: Array, depth: Array) -> Outputs:
        """Predicts saliency. A subclass must implement it.

        Args:
          rgb: RGB images in [0, 1], `[b, h, w, 3]`.
          depth: normalised depth in [0, 1], where 1 is nearest, `[b, h, w]`. A depth map of zeros is missing.

        Returns:
          The saliency and at least one map of logits, all `[b, h, w]`.
        """
        raise NotImplementedError

    @nn.nowrap
    def backbones(self) -> dict[str, Placed]:
        """Lists the backbones that are initialised from pretrained weights.

        Returns:
          The backbones by the path of their variables, such as "rgb_encoder". By default there are none.
        """
        return {}


class Signature(NamedTuple):
    """The properties of a network that tracing determines."""

    variables: Variables  # The leaves are `jax.ShapeDtypeStruct`.
    is_random: bool  # Whether the network uses its "dropout" key.


def cast_kernels(variables: Variables, dtype: str) -> Variables:
    """Returns `variables` with the kernels cast to the compute precision `dtype`, which changes no result.

    All others remain float32, and so do patch embeddings, since Swin computes its own in float32.
    """

    def cast_if_kernel(path: jax.tree_util.KeyPath, x: Array) -> Array:
        return x.astype(jnp.dtype(dtype)) if path[-1].key == "kernel" and path[-2].key != "embed" else x

    return jax.tree.map_with_path(cast_if_kernel, variables)


def make_abstract_inputs(network: Network, batch: Dimension = 1) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    """Returns the shapes of `rgb` and `depth` for the batch size `batch`, which may be symbolic."""
    shape = (batch, network.size, network.size)
    return jax.ShapeDtypeStruct((*shape, 3), jnp.float32), jax.ShapeDtypeStruct(shape, jnp.float32)


def trace_signature(network: Network) -> Signature:
    """Traces `network` without running it, and raises an `InputError` if it would fail in training or prediction."""
    network = network.copy(remat=False)
    class_name = type(network).__name__
    rgb, depth = make_abstract_inputs(network)

    def init_network(dropout_key: Array, rgb: Array, depth: Array) -> Any:
        return network.init_with_output({"params": jax.random.key(0), "dropout": dropout_key}, rgb, depth)

    program, (outputs, variables) = jax.make_jaxpr(init_network, return_shape=True)(jax.random.key(0), rgb, depth)
    has_named_logits = isinstance(outputs, Outputs) and isinstance(outputs.logits, dict) and outputs.logits
    if not has_named_logits or {x.shape for x in jax.tree.leaves(outputs)} != {depth.shape}:
        actual_shapes = jax.tree.map(lambda x: list(x.shape), outputs)
        raise InputError(
            f"{class_name} must return models.Outputs(saliency, {{name: logits}}), each [b, h, w], not {actual_shapes}"
        )
    if "batch_stats" in variables:
        raise InputError(
            f"{class_name} has batch statistics, which training does not update: use layers.FrozenBatchNorm"
        )

    dropout_variable = program.jaxpr.invars[0]
    is_random = any(operand is dropout_variable for equation in program.eqns for operand in equation.invars)
    if is_random:
        try:
            jax.eval_shape(network.apply, variables, rgb, depth)
        except flax.errors.InvalidRngError as error:
            raise InputError(f"{class_name} requires a random key in prediction: use layers.Dropout") from error
    return Signature(variables, is_random)


def get_variable_shapes(network: Network) -> Variables:
    """Returns the shapes of a network's variables, without allocating them.

    Args:
      network: the network to trace.

    Returns:
      The variables, with a `jax.ShapeDtypeStruct` for each array.

    Raises:
      InputError: if `network` does not return `Outputs` of the shape `[b, h, w]`, has batch statistics, or requires a
        random key in prediction.
    """
    return trace_signature(network).variables


def initialise(network: Network, seed: int = 0) -> Variables:
    """Initialises the variables of a network randomly. It loads no pretrained weights.

    Args:
      network: the network to initialise.
      seed: the random seed.

    Returns:
      The variables, as NumPy arrays.
    """
    return initialisers.init_on_host(network.copy(remat=False), seed, *make_abstract_inputs(network))
