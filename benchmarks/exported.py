"""Times a model's ONNX exports, in float32 and int8, in ONNX Runtime against the same model in JAX."""

import argparse
import functools

import numpy as np
import onnxruntime

import stenet_jax
from benchmarks import timing
from stenet_jax import metrics, models
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.data.synthetic import shapes
from stenet_jax.export import onnx
from stenet_jax.export.onnx.quantisation import quantise_model
from stenet_jax.io.images import to_uint8
from stenet_jax.io.preprocess import read_example, resize_map, resize_to_model_input
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import get_cpu_count
from stenet_jax.utils.pixels import to_unit

Pair = tuple[np.ndarray, np.ndarray]


def create_session(content: bytes) -> onnxruntime.InferenceSession:
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = get_cpu_count()
    # Otherwise ONNX Runtime's idle threads busy-wait, which slows down the JAX measurement.
    session_options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, session_options)


def sample_pair(model: stenet_jax.Model, rng: np.random.Generator) -> Pair:
    rgb, depth, _ = shapes.draw_scene(rng, (480, 640))
    return model.preprocess_example(read_example(rgb, depth))


def predict_with_jax(model: stenet_jax.Model, pairs: list[Pair]) -> np.ndarray:
    return np.stack([maps["saliency"] for _, maps in model.predict_batches(enumerate(pairs), len(pairs))])


def predict_with_onnx(session: onnxruntime.InferenceSession, pairs: list[Pair]) -> np.ndarray:
    inputs = [to_unit(np.stack(arrays)) for arrays in zip(*pairs, strict=True)]
    return session.run(None, dict(zip(onnx.INPUT_NAMES, inputs, strict=True)))[0]


def compute_s_measure(session: onnxruntime.InferenceSession, dataset: DirectoryDataset, stride: int) -> float:
    size = session.get_inputs()[0].shape[1]
    scores = []
    for index in range(0, len(dataset.names), stride):
        example = dataset[index]
        (saliency,) = predict_with_onnx(session, [resize_to_model_input(example, size)])
        scores.append(metrics.score(to_uint8(resize_map(saliency, example.mask.shape)), example.mask)["s"])
    return float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved model, or a preset, which is initialised with random weights")
    parser.add_argument("--data", type=Path, help="a dataset on which to score both exports")
    parser.add_argument("--stride", type=int, default=1, help="score every STRIDE-th image (default: %(default)s)")
    options = parser.parse_args()
    if options.model in models.PRESETS and options.model != "stenet-tiny":
        model = stenet_jax.untrained(options.model, dtype="float32")
    else:
        model = stenet_jax.load(options.model, dtype="float32")

    contents = {"float32": onnx.serialise_model(model.network, model.params)}
    contents["int8"] = quantise_model(contents["float32"])
    sessions = {name: create_session(content) for name, content in contents.items()}
    rng = np.random.default_rng(1)
    columns = {}
    for batch_size in (1, 3):
        pairs = [sample_pair(model, rng) for _ in range(batch_size)]
        workloads = {"JAX": functools.partial(predict_with_jax, model, pairs)}
        workloads |= {name: functools.partial(predict_with_onnx, x, pairs) for name, x in sessions.items()}
        columns[f"batch {batch_size}, s"] = timing.time_interleaved(workloads, rounds=7, warm_up=True)
    expected = workloads["JAX"]()
    columns["mean error"] = {name: float(np.abs(run() - expected).mean()) for name, run in workloads.items()}
    columns["MB"] = {"JAX": np.nan} | {name: len(content) / 1e6 for name, content in contents.items()}
    if options.data:
        dataset = DirectoryDataset.from_path(options.data)
        scores = {name: compute_s_measure(session, dataset, options.stride) for name, session in sessions.items()}
        columns["S"] = {"JAX": np.nan} | scores
    timing.print_columns(options.model, columns)


if __name__ == "__main__":
    main()
