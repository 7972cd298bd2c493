"""Images, depth maps and image files that several test modules use."""

import os
import pathlib

import cv2
import numpy as np
from PIL import Image, ImageOps

from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.synthetic import shapes

NO_AUGMENTATION = Augmentation(flip=0, shift=0, scale=0, rotate=0, jitter=0, invert_depth=0)
EXIF_ORIENTATION_TAG = 0x0112
# For each EXIF orientation, the transpose that a viewer undoes.
STORED_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def make_scene(seed, shape=(96, 128)):
    """Returns the RGB image, depth map and mask of a scene that the test model was not trained on."""
    return shapes.draw_scene(np.random.default_rng([9, seed]), shape)


def make_square_scene(seed, size=64):
    """Returns the RGB image, depth map and mask of a square scene."""
    return shapes.draw_scene(np.random.default_rng(seed), (size, size))


def make_rgbd_pair(seed, shape=(96, 128)):
    rgb, depth, _ = make_scene(seed, shape)
    return rgb, depth


def make_model_batch(model, batch_size):
    """Returns the batched RGB and depth arguments of `model.apply`."""
    rgb, depth = zip(*(model.prepare(*make_rgbd_pair(seed)) for seed in range(batch_size)), strict=True)
    return np.stack(rgb), np.stack(depth)


def load_kinect_pair():
    """Returns an RGB image and its depth in millimetres. Both are synthetic if STENET_TEST_DATA is unset."""
    if "STENET_TEST_DATA" not in os.environ:
        rgb, depth, _ = shapes.draw_scene(np.random.default_rng(5), (240, 320))
        return rgb, depth
    directory = pathlib.Path(os.environ["STENET_TEST_DATA"], "nlpr-kinect")
    rgb = np.array(Image.open(directory / "RGB/10_12-23-51.jpg"))
    depth = cv2.imread(str(directory / "depth/10_12-23-51_Depth.png"), cv2.IMREAD_UNCHANGED)
    return rgb, depth


def make_ball_scene():
    """Returns the distances in metres of a ball in front of a receding floor, and the ball's boolean mask."""
    y, x = np.mgrid[:240, :320]
    ball = np.hypot(y - 130, x - 170) < 50
    return np.float32(np.where(ball, 1.2 + (x - 170) / 1000, 4 - y / 120)), ball


def make_panning_frames(frame_count, seed=0, pixels_per_frame=3):
    """Returns [rgb, depth, mask] for each frame of a textured scene that moves to the left."""
    rng = np.random.default_rng(seed)
    rgb, depth, mask = shapes.draw_scene(rng, (120, 160 + pixels_per_frame * frame_count))
    texture = shapes.sample_smooth_noise(rng, mask.shape, 24).clip(0, 1)[..., None]
    rgb = np.uint8(rgb * 0.6 + 100 * texture)
    offsets = [pixels_per_frame * index for index in range(frame_count)]
    return [[image[:, offset : offset + 160].copy() for image in (rgb, depth, mask)] for offset in offsets]


def linearise_srgb(rgb):
    return np.where(rgb > 10, ((rgb / 255 + 0.055) / 1.055) ** 2.4, rgb / 255 / 12.92)


def write_oriented_image(path, pixels, orientation, is_tagged=True):
    """Writes `pixels` as a camera with this EXIF `orientation` stores them, and returns `path`."""
    image = Image.fromarray(pixels)
    if orientation > 1:
        image = image.transpose(STORED_TRANSPOSES[orientation])
    exif = Image.Exif()
    if is_tagged:
        exif[EXIF_ORIENTATION_TAG] = orientation
    image.save(path, exif=exif)
    if is_tagged and path.suffix == ".png":
        np.testing.assert_array_equal(ImageOps.exif_transpose(Image.open(path)), pixels)
    return path


def assert_images_close(actual, expected, max_mean_error=0.0):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(float) - expected).mean() <= max_mean_error
