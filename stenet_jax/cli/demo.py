"""Run the bundled model on a sample image and its disparity map, and plot the results."""

import argparse

from stenet_jax.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=shared.parse_path,
        default="stenet-demo.png",
        help="the file for the figure (default: %(default)s)",
    )
    shared.add_model(parser)
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    import skimage.data

    from stenet_jax.inference import effects
    from stenet_jax.io import preprocess
    from stenet_jax.io.outputs import OutputWriter
    from stenet_jax.study.inspection import Inspection
    from stenet_jax.utils import plotting

    writer = OutputWriter([options.output], {"command": "demo"}, options.overwrite)
    left_image, _, disparity = skimage.data.stereo_motorcycle()
    inspection = Inspection(shared.load_model(options), preprocess.read_example(left_image, disparity))
    panels = {
        "photo": inspection.image,
        "depth": inspection.depth,
        "superpixels": inspection.overlay_superpixels("level1"),
        "map": inspection.saliency,
        "cut-out": effects.background(inspection.image, inspection.saliency, "white"),
    }
    figure = plotting.plot_image_grid([list(panels.values())], list(panels))
    writer.write(options.output, plotting.render_figure(figure, options.output))
    print(options.output)
