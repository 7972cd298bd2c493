"""Exports a model as an ONNX file, and verifies the file against JAX before it is written.

The jaxpr is translated primitive by primitive, so user-defined modules export like the built-in ones. jax2onnx is not
used: version 0.20 silently drops the explicit padding of a pooling operation, and its graphs are slower.
"""

import logging

import jax
import numpy as np
import onnxruntime

from stenet_jax import metrics, models
from stenet_jax.data.synthetic import shapes
from stenet_jax.errors import InputError
from stenet_jax.export.onnx import fused, primitives, quantisation
from stenet_jax.export.onnx.graph import Graph
from stenet_jax.inference.predictor import Model
from stenet_jax.io.images import to_uint8
from stenet_jax.models.network import make_abstract_inputs
from stenet_jax.ops import registry

INPUT_NAMES = ("rgb", "nearness")
OUTPUT_NAME = "saliency"
MAX_MEAN_ABSOLUTE_ERROR = 1e-4
MAX_INT8_MEAN_ABSOLUTE_ERROR = 0.02
MAX_WEIGHT_BYTES = 2**31 - 2**26  # Protobuf's size limit, minus a reserve for the graph.

log = logging.getLogger(__name__)


def serialise_model(network: models.Network, variables: models.Variables, int8: bool = False) -> bytes:
    """Returns an ONNX model with weights that maps RGB [b, size, size, 3] and depth [b, size, size] to saliency."""
    weights = jax.tree.leaves(variables)
    weight_bytes = sum(weight.nbytes for weight in weights)
    if weight_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f"the weights take {weight_bytes / 2**30:.2f} GiB, and an ONNX file is limited to 2 GiB including its "
            "graph: export a directory"
        )

    def compute_saliency(variables: models.Variables, rgb: jax.Array, depth: jax.Array) -> jax.Array:
        return network.bind(variables)(rgb, depth).saliency

    graph = Graph()
    rgb, depth = make_abstract_inputs(network, graph.batch)
    with registry.use_implementations(*fused.IMPLEMENTATIONS):
        closed_jaxpr = jax.make_jaxpr(compute_saliency)(variables, rgb, depth)
    constants = [graph.add_constant(weight) for weight in weights]
    inputs = [graph.add_input(name, spec) for name, spec in zip(INPUT_NAMES, (rgb, depth), strict=True)]
    (saliency,) = primitives.translate_jaxpr(graph, closed_jaxpr, [*constants, *inputs])
    content = graph.build_model(OUTPUT_NAME, graph.expand(saliency, depth.shape)).SerializeToString()
    model = Model(network, variables)
    batch = _make_verification_batch(model)
    expected = np.asarray(jax.jit(model.apply)(model.params, *batch))
    verify_model(content, batch, expected, MAX_MEAN_ABSOLUTE_ERROR, remedy="export as .jax")
    if int8:
        content = quantisation.quantise_model(content)
        actual = verify_model(content, batch, expected, MAX_INT8_MEAN_ABSOLUTE_ERROR, remedy="remove --int8")
        log.info(
            "on %d generated scenes, int8 changes the maps by %.4f on average, and loses %.4f of S against the "
            "float32 masks",
            len(expected),
            np.abs(actual - expected).mean(),
            _compute_s_measure(expected, expected) - _compute_s_measure(actual, expected),
        )
    return content


def verify_model(
    content: bytes, batch: tuple[np.ndarray, np.ndarray], expected: np.ndarray, max_mean_error: float, remedy: str
) -> np.ndarray:
    """Returns the maps of the ONNX model `content`. Raises unless they match, for one image and for the `batch`."""
    rgb, depth = batch
    feeds = [dict(zip(INPUT_NAMES, (rgb[:size], depth[:size]), strict=True)) for size in (1, len(rgb))]
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        actual_batches = [session.run(None, feed)[0] for feed in feeds]
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise InputError(f"ONNX Runtime cannot run this model, so nothing was written: {error}") from error
    mean_error = np.max([np.abs(actual - expected[: len(actual)]).mean() for actual in actual_batches])
    if not mean_error <= max_mean_error:  # The negation also rejects NaN.
        raise InputError(f"ONNX Runtime's maps are off by {mean_error:.1e}, so nothing was written: {remedy}")
    return actual_batches[-1]


def _compute_s_measure(maps: np.ndarray, reference_maps: np.ndarray) -> float:
    pairs = zip(maps, reference_maps, strict=True)
    return float(np.mean([metrics.score(to_uint8(saliency), reference > 0.5)["s"] for saliency, reference in pairs]))


def _make_verification_batch(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Returns the RGB and depth inputs of three synthetic scenes, the last of them without depth."""
    rng = np.random.default_rng(0)
    scenes = [shapes.draw_scene(rng, (480, 640)) for _ in range(3)]
    pairs = [model.prepare(rgb, depth) for rgb, depth, _ in scenes]
    rgb_batch = np.stack([rgb for rgb, _ in pairs])
    depth_batch = np.stack([depth for _, depth in pairs])
    depth_batch[-1] = 0
    return rgb_batch, depth_batch
