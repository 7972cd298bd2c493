"""Thumbnails of a model's maps of one generated scene, which `bundled.json` records for the bundled model.

After an intended change of that model's outputs, `python -m tests.references.golden_maps` rewrites the file.
"""

import json

import cv2
import numpy as np

from stenet_jax.data.synthetic import shapes
from tests import helpers

GOLDEN_PATH = helpers.ROOT / "tests/references/bundled.json"


def make_golden_scene():
    return shapes.draw_scene(np.random.default_rng(2), (240, 320))


def make_dark_frame(shape=(240, 320), noise_stddev=4, seed=0):
    return np.random.default_rng(seed).normal(0, noise_stddev, (*shape, 3)).clip(0).astype(np.uint8)


def predict_thumbnails(model):
    rgb, depth, _ = make_golden_scene()
    maps = {"with depth": model(rgb, depth), "without": model(rgb), "in the dark": model(make_dark_frame(), depth)}
    return {name: cv2.resize(255 * saliency, (16, 12), interpolation=cv2.INTER_AREA) for name, saliency in maps.items()}


def assert_thumbnails_match(model, expected):
    for name, actual in predict_thumbnails(model).items():
        np.testing.assert_allclose(actual, expected[name], atol=1, err_msg=name)


def write_golden_file():
    thumbnails = predict_thumbnails(helpers.load_bundled_model("float32"))
    thumbnails = {name: np.round(pixels.astype(float), 1).tolist() for name, pixels in thumbnails.items()}
    GOLDEN_PATH.write_text(json.dumps(thumbnails).replace("], ", "],\n") + "\n")


if __name__ == "__main__":
    write_golden_file()
