"""Compares `stenet predict` on other encodings of an RGB-D pair with its result on lossless PNG files."""

import cv2
import numpy as np
from PIL import Image

from tests import helpers, sample_inputs


class PredictionHarness:
    """Runs `stenet predict`. An input that a call omits is the lossless PNG file.

    Attributes:
      baseline_map: the saliency map of the two lossless PNG files.
    """

    def __init__(self, predict, directory):
        self._predict = predict
        self.directory = directory
        self.rgb, self.depth = sample_inputs.load_kinect_pair()
        self.rgb_path = directory / "baseline.png"
        self.depth_path = directory / "baseline_depth.png"
        self.output_path = directory / "map.png"
        Image.fromarray(self.rgb).save(self.rgb_path, compress_level=0)
        Image.fromarray(self.depth).save(self.depth_path, compress_level=0)
        self.baseline_map = self.predict_map()
        assert np.ptp(self.baseline_map) > 100  # A constant map would make every comparison pass.

    def run_predict(self, rgb=None, depth=None, flags=()):
        inputs = rgb or self.rgb_path, depth or self.depth_path
        return self._predict(*inputs, "-o", self.output_path, "--overwrite", *flags)

    def predict_map(self, rgb=None, depth=None, flags=()):
        """Returns the written map, and asserts that the command succeeded without printing anything."""
        result = self.run_predict(rgb, depth, flags)
        assert (result.status, result.out, result.err) == (0, "", "")
        return helpers.read_image(self.output_path)

    def assert_matches_baseline(self, rgb=None, depth=None, flags=(), max_mean_error=0.0):
        sample_inputs.assert_images_close(self.predict_map(rgb, depth, flags), self.baseline_map, max_mean_error)

    def write_file(self, file_name, pixels):
        """Writes `pixels` with NumPy, or with OpenCV (in BGR order), and returns the path."""
        path = self.directory / file_name
        if path.suffix == ".npy":
            np.save(path, pixels)
        else:
            cv2.imwrite(str(path), pixels)
        return path
