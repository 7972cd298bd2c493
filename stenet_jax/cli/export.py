"""Save a trained model as a self-contained directory, or as one file for ONNX Runtime or for JAX alone."""

import argparse
import os

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError

# A directory with one of these suffixes would be mistaken for a file of that format.
UNSUPPORTED_SUFFIXES = (
    ".ort", ".tflite", ".pb", ".h5", ".keras", ".pt", ".pth", ".ckpt", ".bin", ".pkl", ".npz", ".safetensors",
    ".msgpack", ".gguf", ".mlmodel", ".mlpackage", ".engine", ".mlir", ".json", ".zip", ".tar", ".gz",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=os.path.expanduser,
        help=f"{shared.MODEL_SOURCES}, or stenet-tiny",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=shared.parse_path,
        required=True,
        help="a new directory, or a new file ending in .onnx or .jax",
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        default="float32",
        help="the compute dtype of a .jax file (default: %(default)s)",
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="quantise the large kernels of an exported directory or an .onnx file to int8, a quarter of their size",
    )
    shared.add_size(parser)
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    output = options.output
    suffix = output.suffix.lower()
    _check_options(options, suffix)

    from stenet_jax import models
    from stenet_jax.export import jax_export
    from stenet_jax.storage import saved_model
    from stenet_jax.utils.files import write_atomically

    saved_model.check_output_path(output, shared.parse_path(options.model), options.overwrite)
    metadata, variables = saved_model.read_model(options.model)
    metadata = metadata.replace_size(options.size)
    if suffix == ".jax":
        network = models.build(metadata.model, options.dtype)
        write_atomically(output, jax_export.serialise_model(network, variables))
    elif suffix == ".onnx":
        from stenet_jax.export import onnx

        network = models.build(metadata.model)
        write_atomically(output, onnx.serialise_model(network, variables, options.int8))
    else:
        saved_model.write_model(output, metadata, variables, options.int8)
    print(output)


def _check_options(options: argparse.Namespace, suffix: str) -> None:
    """Rejects an unsupported suffix, and flags that do not apply to the output format `suffix`."""
    output = options.output
    if suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{output}: stenet does not write {suffix} files; specify a directory, or a file ending in .onnx or .jax"
        )
    if options.int8 and suffix == ".jax":
        raise InputError("--int8 applies to an exported directory or an .onnx file, not to a .jax file")
    if options.dtype != "float32" and suffix == ".onnx":
        raise InputError(
            f"an .onnx file computes in float32, or with --int8 partly in int8: remove --dtype {options.dtype}"
        )
