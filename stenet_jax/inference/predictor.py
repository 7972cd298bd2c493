"""The predictor: a network with its weights, which maps images of any size to saliency maps of that size."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from stenet_jax import models
from stenet_jax.errors import InputError
from stenet_jax.inference.forward import apply_network, predict_maps
from stenet_jax.inference.pipeline import PredictionPipeline
from stenet_jax.inference.refinement import BatchRunner, Inputs, Maps, Request, predict_refined
from stenet_jax.inference.superpixel_labels import upsample_labels
from stenet_jax.io import preprocess
from stenet_jax.io.decoding import Source
from stenet_jax.io.preprocess import Example, RawRGBDPair
from stenet_jax.models import sown
from stenet_jax.models.network import cast_kernels, make_abstract_inputs
from stenet_jax.ops import registry
from stenet_jax.ops.selection import select_implementations
from stenet_jax.runtime import compilation_cache
from stenet_jax.runtime.devices import get_inference_compiler_options
from stenet_jax.storage import saved_model
from stenet_jax.utils.files import PathLike
from stenet_jax.utils.parallel import iterate_batches, read_ahead
from stenet_jax.utils.pixels import to_unit

NEEDS_DEPTH_MESSAGE = "this model was never trained without it: give depth, or train with augment.drop_depth above 0"
NO_SUPERPIXELS_MESSAGE = "this model makes no superpixels: only a STENet with SAGEM or SALRM does"
ACCELERATOR_BATCH_SIZE = 8  # The default for each device.

log = logging.getLogger(__name__)


class Model:
    """A network with its weights. `stenet_jax.load` and `stenet_jax.untrained` create it.

    Images and depth maps are paths, PIL images or arrays.

    Attributes:
      network: the Flax module.
      params: the network's variables on the device, for `apply`.
      size: the height and width that inputs are resized to.
      needs_depth: whether the model rejects an image without depth.
      refine: whether calls and `stream` make a second pass. See `load`.
    """

    def __init__(
        self,
        network: models.Network,
        variables: models.Variables,
        needs_depth: bool = False,
        devices: Sequence[Any] | None = None,
        attention: str = "auto",
        refine: bool = False,
    ) -> None:
        self.network = network
        self.size = network.size
        self.needs_depth = needs_depth
        self.refine = refine
        # Set by a command that has run only this package's code. See `compilation_cache.wrap_with_trace_cache`.
        self.stores_trace = False
        self._attention = attention
        self._mesh = Mesh(np.array(devices or jax.local_devices()[:1]), "batch", axis_types=(AxisType.Auto,))
        self._device = self._mesh.devices[0]
        # Without `devices` the weights stay uncommitted, so that `apply` runs on the devices of its caller.
        self._params_sharding = NamedSharding(self._mesh, P()) if devices else None
        self._programs: dict[Hashable, Any] = {}
        self.set_params(variables)

    def __call__(
        self, rgb: Source, depth: Source | None = None, *, near: str = "auto", untagged: str | None = None
    ) -> np.ndarray:
        """Predicts the saliency of one image.

        Args:
          rgb: the image. An array is H x W x 3 in RGB order, as uint8, uint16 or floats in [0, 1].
          depth: its depth map, in any unit and at any size of the same aspect ratio. With None, the image's embedded
            depth is used, or else colour alone.
          near: the depth polarity: "bright" for disparity, "dark" for distance, or "auto" to guess it.
          untagged: the orientation of depth without an EXIF tag beside a rotated image, "upright" or "stored". It is
            needed only where the shapes are ambiguous.

        Returns:
          A float32 array of H x W values in [0, 1], in the upright orientation of the image.

        Raises:
          InputError: an input is unusable, or the model needs depth and has none.
        """
        (saliency,) = self.stream([(rgb, depth)], batch_size=1, near=near, untagged=untagged)
        return saliency

    def stream(
        self,
        pairs: Iterable[tuple[Source, Source | None]],
        *,
        batch_size: int | None = None,
        near: str = "auto",
        untagged: str | None = None,
        sequence: bool = False,
    ) -> Iterator[np.ndarray]:
        """Predicts the saliency of many images, in order and with constant memory.

        Args:
          pairs: (rgb, depth) tuples, as for calling the model. A list or tuple is read ahead on all cores. Any other
            iterable may be a camera: it is read only after the previous maps have been consumed, and it may reuse
            its buffers.
          batch_size: by default 1 for a camera, and otherwise 1 for each CPU device or 8 for each accelerator.
          near: as for calling the model.
          untagged: as for calling the model.
          sequence: whether the pairs are consecutive frames, whose maps are then smoothed over time.

        Yields:
          A float32 array of H x W values in [0, 1] for each pair.

        Raises:
          InputError: a pair is unusable. The maps of all earlier pairs are yielded first.
        """
        is_live = not isinstance(pairs, list | tuple) or len(pairs) <= 1
        if is_live and batch_size is None:
            batch_size = 1

        def read_pair(sources: tuple[Source, Source | None]) -> tuple[tuple[int, ...], RawRGBDPair]:
            rgb, depth = sources
            pair = RawRGBDPair.from_sources(rgb, depth, near, untagged)
            return pair.image.pixels.shape, pair

        pipeline = PredictionPipeline(self, batch_size, is_sequence=sequence, is_live=is_live)
        for image_shape, saliency in pipeline.predict_items(pairs, read_pair):
            yield preprocess.resize_map(saliency, image_shape)

    def superpixels(
        self, rgb: Source, depth: Source | None = None, *, near: str = "auto", untagged: str | None = None
    ) -> np.ndarray:
        """Labels each pixel with its superpixel at the finest level of the RGB stream.

        Args:
          rgb: as for calling the model.
          depth: as for calling the model.
          near: as for calling the model.
          untagged: as for calling the model.

        Returns:
          An int32 array of H x W superpixel indices.

        Raises:
          InputError: an input is unusable, or the model has no superpixels.
        """
        example = preprocess.read_example(rgb, depth, near=near, untagged=untagged)
        return upsample_labels(self.capture_intermediates(example, _get_finest_superpixels), example.rgb.shape)

    def prepare(
        self, rgb: Source, depth: Source | None = None, *, near: str = "auto", untagged: str | None = None
    ) -> Inputs:
        """Reads and preprocesses one image for `apply`.

        Args:
          rgb: as for calling the model.
          depth: as for calling the model.
          near: as for calling the model.
          untagged: as for calling the model.

        Returns:
          RGB [size, size, 3] and normalised depth [size, size], as float32 in [0, 1], without a batch axis.

        Raises:
          InputError: an input is unusable, or the model needs depth and has none.
        """
        rgb, depth = self.preprocess_example(preprocess.read_example(rgb, depth, near=near, untagged=untagged))
        return to_unit(rgb), to_unit(depth)

    def apply(self, params: models.Variables, rgb: jax.Array, depth: jax.Array) -> jax.Array:
        """Runs the network as a pure function, which supports every JAX transformation.

        Args:
          params: `model.params`, or other variables of the same structure.
          rgb: [b, h, w, 3], in [0, 1].
          depth: normalised depth [b, h, w], from 0 for the farthest to 1 for the nearest. All zeros stand for none.

        Returns:
          The saliency [b, h, w], as float32 in [0, 1].

        Raises:
          InputError: `params` does not fit the network.
        """
        fast_implementations = select_implementations(self._device, self.network.dtype, attention="plain")
        implementations = tuple(map(registry.attach_reference_derivatives, fast_implementations))
        outputs, _ = apply_network(self.network, implementations, self._device.platform, params, rgb, depth)
        return outputs.saliency

    def set_params(self, variables: models.Variables) -> None:
        """Replaces the weights without a new compilation. Kernels are cast once here, and not in each call."""
        self.params = jax.device_put(cast_kernels(variables, self.network.dtype), self._params_sharding)

    def preprocess_example(self, example: Example) -> Inputs:
        """Returns the integer inputs that `predict_batches` takes."""
        if example.depth is None and self.needs_depth:
            raise InputError(f"{example.name} has no valid depth, and {NEEDS_DEPTH_MESSAGE}")
        rgb, depth = preprocess.resize_to_model_input(example, self.size)
        if not depth.any():
            log.warning("%s has no usable depth, so its map comes from colour alone", example.name)
        return rgb, depth

    def make_request(self, example: Example, inputs: Inputs) -> Request:
        """Returns what `predict_requests` needs of `example`, without a reference to its source's buffer."""
        rgb, depth = inputs
        full_example = dataclasses.replace(example, rgb=example.rgb.copy()) if self.refine else None
        return Request((rgb.copy(), depth), full_example)

    def predict_requests[Label](
        self, items: Iterable[tuple[Label, Request]], **options: Any
    ) -> Iterator[tuple[Label, Maps]]:
        """Runs `predict_batches` with `options`. With `refine`, each saliency map has the size of its image."""
        run_batches: BatchRunner = functools.partial(self.predict_batches, **options)
        if self.refine:
            return predict_refined(run_batches, items)
        return run_batches((label, request.inputs) for label, request in items)

    def predict_batches[Label](
        self,
        items: Iterable[tuple[Label, Inputs]],
        batch_size: int | None = None,
        names: tuple[str, ...] = ("saliency",),
        ahead: int = 1,
    ) -> Iterator[tuple[Label, Maps]]:
        """Runs (label, inputs) items in batches of one size, and yields each label with its square maps.

        Args:
          names: the maps to return. See `forward.predict_maps`.
          ahead: the number of batches that the device computes while the caller consumes one.
        """
        if batch_size is None:
            batch_size = self._mesh.size * (1 if self._device.platform == "cpu" else ACCELERATOR_BATCH_SIZE)
        if batch_size < 1:
            raise InputError(f"batch_size must be positive, got {batch_size}")
        padded_size = batch_size + -batch_size % self._mesh.size
        program = self._get_program(names)

        def launch_batch(batch: list[tuple[Label, Inputs]]) -> tuple[list[Label], Any]:
            labels = [label for label, _ in batch]
            rows = [inputs for _, inputs in batch]
            rows += rows[-1:] * (padded_size - len(batch))  # Another batch size would be compiled again.
            rgb, depth = map(np.stack, zip(*rows, strict=True))
            return labels, program(self.params, rgb, depth)

        for labels, device_maps in read_ahead(map(launch_batch, iterate_batches(items, batch_size)), ahead):
            maps = jax.device_get(device_maps)
            for index, label in enumerate(labels):
                yield label, {name: values[index] for name, values in maps.items()}

    def capture_intermediates[T](self, example: Example, select: Callable[[models.Outputs, dict[str, Any]], T]) -> T:
        """Returns `select(outputs, intermediates)` for a batch of one example. Nothing else is computed."""
        if select not in self._programs:
            forward = self._bind_network(apply_network)
            self._programs[select] = jax.jit(lambda params, *inputs: select(*forward(params, *map(to_unit, inputs))))
        rgb, depth = self.preprocess_example(example)
        return jax.device_get(self._programs[select](self.params, rgb[None], depth[None]))

    def get_stablehlo(self) -> str:
        """Returns the traced program as text, which changes whenever the code of any module does."""
        return jax.jit(self.apply).lower(self.params, *make_abstract_inputs(self.network)).as_text()

    def _get_program(self, names: tuple[str, ...]) -> Any:
        if names not in self._programs:
            self._programs[names] = self._jit_program(self._bind_network(predict_maps, names))
        return self._programs[names]

    def _bind_network(self, function: Callable[..., Any], *arguments: Any) -> functools.partial[Any]:
        implementations = select_implementations(self._device, self.network.dtype, self._attention)
        return functools.partial(function, self.network, implementations, self._device.platform, *arguments)

    def _jit_program(self, function: functools.partial[Any]) -> Any:
        program: Callable[..., Any] = function
        if self._mesh.size > 1:
            batch_spec = P("batch")
            in_specs = P(), batch_spec, batch_spec
            program = jax.shard_map(function, mesh=self._mesh, in_specs=in_specs, out_specs=batch_spec, check_vma=False)
        elif self.stores_trace:
            network, implementations, _, names = function.args
            op_names = [implementation.op_name for implementation in implementations]
            program = compilation_cache.wrap_with_trace_cache(function, repr((network, names, op_names)))
        return jax.jit(program, compiler_options=get_inference_compiler_options(self._device.platform))


def _get_finest_superpixels(_: models.Outputs, intermediates: dict[str, Any]) -> models.Superpixels:
    superpixels_by_level = sown.superpixels(intermediates)
    if not superpixels_by_level:
        raise InputError(NO_SUPERPIXELS_MESSAGE)
    rgb_superpixels, _depth_superpixels = superpixels_by_level[min(superpixels_by_level)]
    return rgb_superpixels


def load(
    source: PathLike | None = None,
    *,
    size: int | None = None,
    dtype: str = "auto",
    devices: Sequence[Any] | None = None,
    refine: bool = False,
) -> Model:
    """Loads a trained model.

    Args:
      source: a work directory, an exported directory, or the Hugging Face name of one. None is the bundled model.
      size: the height and width that inputs are resized to, from 32 to 1024. The default is the model's own.
      dtype: "float32", "bfloat16", or "auto" for bfloat16 where the device has instructions for it.
      devices: the JAX devices that share each batch. The default is the first local device.
      refine: whether to predict again on the mirrored image and on crops around the subjects, for finer outlines in
        about three times the time. It does not affect `apply`.

    Returns:
      The model. It is compiled at its first call.

    Raises:
      InputError: `source` is missing, damaged or of a newer format, or an option is invalid.
    """
    compilation_cache.enable_cache()
    metadata, variables = saved_model.read_model(source)
    dtype = models.resolve_dtype(dtype, devices[0].platform if devices else None)
    network = models.build(metadata.replace_size(size).model, dtype)
    return Model(network, variables, metadata.needs_depth, devices, refine=refine)


def untrained(name: str, *, dtype: str = "auto", seed: int = 0) -> Model:
    """Creates a model with random weights and no download, for timing.

    Args:
      name: a preset, such as "stenet-swin-b".
      dtype: as for `load`.
      seed: the seed of the weights.

    Returns:
      The model.

    Raises:
      InputError: `name` or `dtype` is unknown.
    """
    compilation_cache.enable_cache()
    network = models.build(models.preset(name), dtype)
    return Model(network, models.initialise(network, seed))
