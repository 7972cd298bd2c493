"""Temporal smoothing through `Model.stream` and `stenet predict --sequence`."""

import cv2
import numpy as np

from tests import helpers
from tests.sample_inputs import make_panning_frames


def test_list_generator_and_directory_give_same_smoothed_maps(predict, model, tmp_path):
    pairs = [(rgb, depth) for rgb, depth, _ in make_panning_frames(11)]
    expected_maps = list(model.stream(pairs, sequence=True, batch_size=2))
    assert np.abs(expected_maps[5] - model(*pairs[5])).max() > 0.05  # Smoothing changes the maps.

    requested_indices = []

    def generate_frames():
        rgb_buffer, depth_buffer = map(np.copy, pairs[0])
        for index, (rgb, depth) in enumerate(pairs):
            requested_indices.append(index)
            rgb_buffer[:] = rgb
            depth_buffer[:] = depth
            yield [rgb_buffer, depth_buffer]

    actual_maps = model.stream(generate_frames(), sequence=True)
    for index, (actual, expected) in enumerate(zip(actual_maps, expected_maps, strict=True)):
        assert len(requested_indices) == index + 1
        np.testing.assert_allclose(actual, expected, atol=0.02)

    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    input_directory.mkdir()
    for index, (rgb, depth) in enumerate(pairs):
        cv2.imwrite(str(input_directory / f"f{index}.png"), rgb[..., ::-1])
        cv2.imwrite(str(input_directory / f"f{index}_depth.png"), depth)
    for flags in ([], ["--sequence"], ["--sequence"]):  # A run must not reuse the outputs of an earlier one.
        (output_directory / "f9.png").unlink(missing_ok=True)
        assert predict(input_directory, "-o", output_directory, *flags).status == 0
    for index, expected in enumerate(expected_maps):
        np.testing.assert_allclose(helpers.read_image(output_directory / f"f{index}.png"), 255 * expected, atol=6)

    result = predict(input_directory / "f0.png", "-o", tmp_path / "a.png", "--sequence")
    assert result.has_error("a directory of frames")
