"""Plot a STENet's superpixels, features and SALRM's top-k pixels, for one RGB-D pair or for images of datasets."""

import argparse
import os
from typing import TYPE_CHECKING

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError

if TYPE_CHECKING:
    from stenet_jax.io.preprocess import Example


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rgb", type=shared.parse_path, nargs="?", help="the RGB image, unless --images names several")
    parser.add_argument("depth", type=shared.parse_path, nargs="?", help="its depth map")
    parser.add_argument("--mask", type=shared.parse_path, metavar="FILE", help="its ground truth")
    parser.add_argument(
        "-o", "--output", type=shared.parse_path, required=True, metavar="DIR", help="the directory for the figures"
    )
    shared.add_test_data(parser, required=False, can_pool=False)
    shared.add_images(parser, "of --data to inspect")
    shared.add_model(parser)
    parser.add_argument(
        "--compare",
        type=os.path.expanduser,
        nargs="+",
        default=[],
        metavar="MODEL",
        help="also plot the superpixels of these models side by side",
    )
    parser.add_argument(
        "--level",
        type=shared.parse_positive_int,
        default=1,
        metavar="N",
        help="the level in the figures of modules and generators, from 1 for the finest (default: %(default)s)",
    )
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    from stenet_jax.inference.predictor import load
    from stenet_jax.io.outputs import OutputWriter
    from stenet_jax.study import inspection
    from stenet_jax.utils import plotting
    from stenet_jax.utils.files import make_safe_filename

    examples = _read_examples(options)

    def inspect_examples(source: str | None) -> dict[str, inspection.Inspection]:
        model = load(source, size=options.size, dtype=options.dtype)
        return {label: inspection.Inspection(model, example) for label, example in examples.items()}

    level = f"level{options.level}"
    main_inspections = inspect_examples(options.model)
    figures = {"modules": inspection.plot_modules(main_inspections, level)}
    if options.compare:
        columns = [inspect_examples(source) for source in options.compare]
        rows = {label: [column[label] for column in columns] for label in examples}
        figures["generators"] = inspection.plot_generators(rows, level)
    for label, image_inspection in main_inspections.items():
        prefix = "" if options.rgb else make_safe_filename(label.replace("\n", "-")) + "/"
        figures |= {prefix + stem: figure for stem, figure in image_inspection.plot_figures().items()}

    figure_by_path = {
        path: figure for stem, figure in figures.items() for path in plotting.list_figure_paths(options.output, stem)
    }
    writer = OutputWriter(
        paths=figure_by_path,
        source={"inspected image": options.rgb} if options.rgb else dict.fromkeys(examples),
        overwrite=options.overwrite,
        inputs=[path for path in (options.rgb, options.depth, options.mask) if path],
    )
    for path, figure in figure_by_path.items():
        writer.write(path, plotting.render_figure(figure, path))
        print(path)


def _read_examples(options: argparse.Namespace) -> dict[str, "Example"]:
    """Returns the examples by their label in the figures."""
    from stenet_jax.evaluation.image_selection import ImageIndex
    from stenet_jax.io import preprocess

    if options.rgb and not (options.data or options.images):
        example = preprocess.read_example(
            options.rgb,
            options.depth,
            options.mask,
            near=options.near,
            untagged=options.untagged,
            foreground=options.foreground,
        )
        return {options.rgb.stem: example}
    if options.rgb or options.mask or not (options.data and options.images):
        raise InputError("give either an RGB image, or both --data and --images")
    datasets = shared.open_test_sets(options)
    image_index = ImageIndex({title: dataset.names for title, dataset in datasets.items()})
    return {
        f"{title}\n{name}": datasets[title][datasets[title].names.index(name)]
        for title, name in map(image_index.find_image, options.images)
    }
