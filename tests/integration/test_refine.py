"""`--refine` with a trained model, through Python and the commands."""

import numpy as np
import pytest
from PIL import Image

import stenet_jax
from stenet_jax.io import images
from tests.sample_inputs import make_rgbd_pair, make_scene


@pytest.fixture(scope="module")
def refining_model(trained_workdir):
    return stenet_jax.load(trained_workdir, refine=True)


def test_refined_stream_equals_single_calls_and_compiles_once(trained_workdir, model, refining_model):
    pairs = [make_rgbd_pair(seed, (90 + 9 * seed, 150 - 7 * seed)) for seed in range(5)]
    streaming_model = stenet_jax.load(trained_workdir, refine=True)
    maps = list(streaming_model.stream(pairs, batch_size=3))
    assert streaming_model._get_program(("saliency",))._cache_size() == 1
    for pair, actual in zip(pairs, maps, strict=True):
        assert np.abs(actual - refining_model(*pair)).mean() < 1e-3
        assert np.abs(actual - model(*pair)).mean() > 1e-3


def test_camera_may_reuse_its_buffer_and_finished_maps_precede_its_error(refining_model):
    pairs = [make_rgbd_pair(seed, (90, 120)) for seed in range(3)]

    def iterate_frames():
        buffer = np.empty_like(pairs[0][0])
        for rgb, depth in pairs:
            buffer[:] = rgb
            yield buffer, depth
        raise OSError("disconnected")

    stream = refining_model.stream(iterate_frames(), batch_size=2)
    for expected in refining_model.stream(pairs, batch_size=2):
        assert np.abs(next(stream) - expected).mean() < 1e-3
    with pytest.raises(OSError, match="disconnected"):
        next(stream)


def test_still_sequence_keeps_refined_map(refining_model):
    pair = make_rgbd_pair(0, (90, 150))
    for actual in refining_model.stream([pair] * 3, sequence=True):
        assert np.abs(actual - refining_model(*pair)).mean() < 2e-3


def test_commands_do_not_reuse_unrefined_maps(run_cli, trained_workdir, refining_model, tmp_path):
    rgb, depth, mask = make_scene(0)
    for role, pixels in {"RGB": rgb, "depth": depth, "GT": mask}.items():
        (tmp_path / "set" / role).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "set" / role / "a.png")
    expected = images.to_uint8(refining_model(rgb, depth, near="dark"))
    flags = "--model", trained_workdir, "--near", "dark"

    for refine_flags in ([], ["--refine"]):
        assert run_cli("predict", tmp_path / "set", "-o", tmp_path / "maps", *flags, *refine_flags).status == 0
        is_refined = np.array_equal(Image.open(tmp_path / "maps/a.png"), expected)
        assert is_refined == bool(refine_flags)

    evaluation = "eval", "--data", tmp_path / "set", "-o", tmp_path / "eval", "--json", *flags
    result = run_cli(*evaluation, "--refine")
    assert result.json()["count"] == 1
    assert np.abs(np.asarray(Image.open(tmp_path / "eval/set/a.png"), int) - expected).mean() < 0.5
    assert "--overwrite" in run_cli(*evaluation).err
