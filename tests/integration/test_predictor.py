"""The Python interface of a trained model: calls, streams, devices and JAX transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from PIL import Image

import stenet_jax
from stenet_jax import InputError
from stenet_jax.data.synthetic import shapes
from stenet_jax.inference.predictor import Model
from tests import helpers
from tests.sample_inputs import make_model_batch, make_rgbd_pair, make_scene


def test_arrays_pil_images_and_paths_give_same_map(model, tmp_path):
    rgb, depth, mask = make_scene(0)
    expected = model(rgb, depth)
    assert expected.shape == mask.shape
    assert expected.dtype == np.float32
    assert 0 <= expected.min() < 0.1
    assert 0.9 < expected.max() <= 1

    Image.fromarray(rgb).save(tmp_path / "rgb.png")
    Image.fromarray(depth).save(tmp_path / "depth.png")
    for pair in [
        (Image.fromarray(rgb), Image.fromarray(depth)),
        (tmp_path / "rgb.png", str(tmp_path / "depth.png")),
        (rgb / 255, jnp.asarray(depth)),
    ]:
        np.testing.assert_array_equal(model(*pair), expected)


@pytest.mark.parametrize(
    "rgb",
    [
        pytest.param(np.zeros((3, 40, 50), np.uint8), id="channels first"),
        pytest.param(np.full((40, 50, 3), 255.0), id="float above 1"),
        pytest.param(np.zeros((0, 0, 3)), id="empty"),
        None,
    ],
)
def test_invalid_rgb_array_is_rejected(model, rgb):
    with pytest.raises(InputError, match="the image"):
        model(rgb)


def test_stream_compiles_once_for_mixed_sizes_and_partial_batch(trained_workdir):
    model = stenet_jax.load(trained_workdir, dtype="float32", devices=jax.devices()[:2])
    pairs = [make_rgbd_pair(seed, (40 + 9 * seed, 90 - 7 * seed)) for seed in range(7)]
    maps = list(model.stream(pairs, batch_size=4))
    assert model._get_program(("saliency",))._cache_size() == 1

    single_device_model = stenet_jax.load(trained_workdir, dtype="float32")
    for pair, actual in zip(pairs, maps, strict=True):
        error = np.abs(actual - single_device_model(*pair))
        assert error.mean() < 1e-5
        assert error.max() < 0.01  # Rounding can change the result of a near tie in a top-k selection.


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("source_kind", ["array", "buffer", "PIL", "TIFF page", "file"])
def test_stream_source_may_reuse_its_buffers(model, tmp_path, source_kind, batch_size):
    # At the model's size, no resize copies the buffers.
    pairs = [make_rgbd_pair(seed, (model.size, model.size)) for seed in range(6)]
    frames = [Image.fromarray(rgb) for rgb, _ in pairs]
    frames[0].save(tmp_path / "frames.tif", save_all=True, append_images=frames[1:])

    def generate_frames():
        rgb, depth = map(np.copy, pairs[0])
        image = frames[0].copy()
        tiff = Image.open(tmp_path / "frames.tif")
        path = tmp_path / "frame.png"
        sources = {"array": rgb, "buffer": memoryview(rgb), "PIL": image, "TIFF page": tiff, "file": path}
        for index, frame in enumerate(frames):
            rgb[:], depth[:] = pairs[index]
            image.paste(frame)
            tiff.seek(index)
            frame.save(path)
            yield sources[source_kind], depth

    actual = list(model.stream(generate_frames(), batch_size=batch_size))
    expected = list(model.stream(pairs, batch_size=batch_size))
    np.testing.assert_array_equal(actual, expected)


def test_stream_yields_each_map_before_reading_next_frame(model):
    requested_seeds = []

    def generate_frames():
        for seed in range(4):
            requested_seeds.append(seed)
            yield make_rgbd_pair(seed)

    assert [len(requested_seeds) for _ in model.stream(generate_frames())] == [1, 2, 3, 4]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_stream_yields_completed_maps_before_raising(model, batch_size):
    pairs = [make_rgbd_pair(seed) for seed in range(6)]

    def generate_frames_then_raise():
        yield from pairs
        raise ConnectionError

    for source, error_type in [
        (generate_frames_then_raise(), ConnectionError),
        ([*pairs, ("missing.png", None), *pairs], InputError),
    ]:
        maps = []
        with pytest.raises(error_type):
            maps.extend(model.stream(source, batch_size=batch_size))
        assert len(maps) == 6


def test_load_logs_nothing_and_uses_requested_device(trained_workdir, caplog):
    device = jax.devices()[2]
    model = stenet_jax.load(trained_workdir, devices=[device])
    assert not caplog.messages
    batch = [array[None] for array in model.preprocess_example(shapes.Scenes()[0])]
    outputs = model._get_program(("saliency",))(model.params, *batch)
    assert outputs["saliency"].devices() == {device}


def test_size_override_applies_to_load_predict_and_export(run_cli, trained_workdir, model, tmp_path):
    helpers.write_dataset(tmp_path, "a")
    pair = tmp_path / "RGB/a.png", tmp_path / "depth/a.png"
    larger_model = stenet_jax.load(trained_workdir, size=40)
    assert larger_model.prepare(*pair)[1].shape == (40, 40)
    assert np.abs(larger_model(*pair) - model(*pair)).max() > 0.1

    for flags in ([], ["--size", 40]):  # The second run must not reuse the output of the first.
        assert run_cli("predict", *pair, "-o", tmp_path / "map.png", "--model", trained_workdir, *flags).status == 0
    np.testing.assert_allclose(helpers.read_image(tmp_path / "map.png"), 255 * larger_model(*pair), atol=0.51)
    assert run_cli("export", trained_workdir, "-o", tmp_path / "export", "--size", 40).status == 0
    assert stenet_jax.load(tmp_path / "export").size == 40


@pytest.mark.parametrize("size", [0, 31, 4032, 64.0])
def test_invalid_size_is_rejected(trained_workdir, size):
    with pytest.raises(InputError, match="from 32 to 1024"):
        stenet_jax.load(trained_workdir, size=size)


def test_apply_runs_inside_jit(model):
    @jax.jit
    def predict_doubled(params, rgb, depth):
        return 2 * model.apply(params, rgb[None], depth[None])[0]

    pair = make_rgbd_pair(1, (model.size, model.size))
    actual = predict_doubled(model.params, *model.prepare(*pair))
    np.testing.assert_allclose(actual, 2 * model(*pair), atol=1e-4)


def test_apply_supports_forward_mode_inside_shard_map(trained_workdir):
    model = stenet_jax.load(trained_workdir, dtype="float32")

    def differentiate_shard(params, rgb, depth):
        def compute_mean_saliency(params):
            return jax.lax.pmean(model.apply(params, rgb, depth).mean(), "batch")

        gradient = jax.grad(compute_mean_saliency)(params)
        _, directional_derivative = jax.jvp(compute_mean_saliency, (params,), (gradient,))
        squared_norm = sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient))
        return directional_derivative, squared_norm

    replicated = PartitionSpec()
    sharded = PartitionSpec("batch")
    differentiate = jax.shard_map(
        differentiate_shard,
        mesh=Mesh(np.array(jax.devices()[:2]), "batch"),
        in_specs=(replicated, sharded, sharded),
        out_specs=replicated,
    )
    rgb, depth = make_model_batch(model, batch_size=2)
    directional_derivative, squared_norm = map(float, jax.jit(differentiate)(model.params, rgb, depth))
    assert squared_norm > 0
    assert directional_derivative == pytest.approx(squared_norm, rel=1e-3)


def test_preset_without_weights_is_available_only_untrained(run_cli, tmp_path):
    helpers.write_dataset(tmp_path, "a")
    result = run_cli("predict", tmp_path, "-o", tmp_path / "out", "--model", "stenet-swin-b")
    assert result.has_error("no trained weights")
    assert isinstance(stenet_jax.untrained("stenet-micro"), Model)
