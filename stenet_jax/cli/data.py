"""Check datasets and print their statistics.

The exit status is 1 if a file is unusable, or if an image is also in one of the --test datasets.
"""

import argparse
from typing import Any

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.utils import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=shared.parse_path, nargs="+", metavar="DIR", help="datasets, or directories of datasets"
    )
    parser.add_argument(
        "--test",
        type=shared.parse_path,
        nargs="+",
        default=(),
        metavar="DIR",
        help="test datasets to search for duplicates of the images",
    )
    parser.add_argument(
        "--plot", type=shared.parse_path, metavar="FILE", help="plot the statistics to this .png, .jpg, .pdf or .svg"
    )
    shared.add_untagged(parser)
    shared.add_foreground(parser)
    shared.add_overwrite(parser)
    shared.add_json(parser)


def run_command(options: argparse.Namespace) -> int:
    from stenet_jax.data import datasets
    from stenet_jax.evaluation import dataset_audit
    from stenet_jax.io import discovery
    from stenet_jax.io.outputs import OutputWriter
    from stenet_jax.utils import plotting

    directories_by_root = {root: datasets.find_dataset_directories(root) for root in (*options.data, *options.test)}
    data_directories = [directory for root in options.data for directory in directories_by_root[root]]
    test_directories = [directory for root in options.test for directory in directories_by_root[root]]
    all_directories = data_directories + test_directories
    output_paths = [options.plot] if options.plot else []
    input_paths = (
        path
        for directory in all_directories
        for listing in datasets.list_dataset_files(directory).values()
        for path in listing
    )
    source = {f"dataset {index}": directory for index, directory in enumerate(all_directories)}
    writer = OutputWriter(output_paths, source, options.overwrite, input_paths)

    audits = {
        directory: dataset_audit.audit_dataset(
            directory, default_orientation=options.untagged, excluded_paths=output_paths, foreground=options.foreground
        )
        for directory in all_directories
    }
    summaries = {str(directory): audit.build_summary() for directory, audit in audits.items()}
    if test_directories:
        for directory in data_directories:
            summaries[str(directory)]["in_test_sets"] = [
                f"{name} is {test_name} of {test_directory}"
                for test_directory in test_directories
                for name, test_name in dataset_audit.find_duplicate_images(audits[directory], audits[test_directory])
            ]
    if options.plot:
        figure = dataset_audit.plot_statistics(list(audits.values()))
        writer.write(options.plot, plotting.render_figure(figure, options.plot))
    if options.json:
        shared.print_json(summaries)
    else:
        _print_summaries(summaries)

    ignored_paths = [
        path
        for root, directories in directories_by_root.items()
        for path in datasets.find_ignored_paths(root, directories)
        if path not in output_paths
    ]
    ignored_paths += [path for audit in audits.values() for path in audit.ignored_paths]
    if ignored_paths and test_directories:  # They may contain duplicates, so the check has not passed.
        raise InputError(
            f"not read, and so not checked for duplicates: {format_truncated_list(ignored_paths, 10)}; "
            "arrange them in a supported dataset layout"
        )
    discovery.warn_ignored_paths(ignored_paths)
    has_failures = any(summary["problems"] or summary.get("in_test_sets") for summary in summaries.values())
    return 1 if has_failures else 0


def _print_summaries(summaries: dict[str, dict[str, Any]]) -> None:
    for name, summary in summaries.items():
        rows = [[f"  {key.replace('_', ' ')}", _format_value(value)] for key, value in summary.items()]
        print(text.sanitise_text(name))
        print(text.format_columns(rows, left=2))


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)}: {format_truncated_list(value, 10, '; ')}" if value else "none"
    if isinstance(value, dict):
        return ", ".join(f"{key} {round(number, 3):g}" for key, number in value.items())
    return "-" if value is None else str(value)
