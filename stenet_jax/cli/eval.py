"""Evaluate a model on one or more datasets."""

import argparse
from typing import TYPE_CHECKING, Any

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError
from stenet_jax.utils import text

if TYPE_CHECKING:
    from stenet_jax.evaluation.model_evaluation import EvaluationResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_test_data(parser)
    shared.add_model(parser)
    shared.add_refine(parser)
    parser.add_argument(
        "-o", "--output", type=shared.parse_path, metavar="DIR", help="write the saliency maps to DIR/<dataset>/"
    )
    shared.add_per_image(parser)
    parser.add_argument("--superpixels", action="store_true", help="STENet only: also report the superpixel metrics")
    parser.add_argument("--without-depth", action="store_true", help="evaluate on the RGB images only")
    parser.add_argument(
        "--streams",
        action="store_true",
        help="D3Net only: also score each stream, and the lower and upper bound of the gate",
    )
    parser.add_argument(
        "--thresholds",
        type=float,
        nargs="+",
        default=(),
        metavar="T",
        help="D3Net only: also score the gate at these thresholds",
    )
    shared.add_overwrite(parser)
    shared.add_json(parser)
    shared.add_hosts(parser)


def run_command(options: argparse.Namespace) -> None:
    datasets = shared.open_test_sets(options, not options.without_depth)

    import jax

    from stenet_jax.evaluation import model_cost
    from stenet_jax.evaluation.map_writer import SaliencyMapWriter
    from stenet_jax.evaluation.model_evaluation import Evaluation
    from stenet_jax.inference.predictor import NO_SUPERPIXELS_MESSAGE
    from stenet_jax.io.outputs import OutputWriter

    if options.superpixels and jax.process_count() > 1:
        raise InputError(f"--superpixels needs a single process, got {jax.process_count()}")
    model_path = options.model and shared.parse_path(options.model)
    source = {"model": model_path, "without depth": options.without_depth, "refine": options.refine}
    map_writers = {
        name: SaliencyMapWriter(options.output, name, dataset, source, options.overwrite)
        for name, dataset in datasets.items()
        if options.output
    }
    csv_source = source | dict.fromkeys(f"dataset {name}" for name in datasets)
    csv_writer = OutputWriter(shared.list_csv_paths(options.per_image), csv_source, options.overwrite)
    model = shared.load_model(options, jax.local_devices())

    results = {}
    for name, dataset in datasets.items():
        evaluation = Evaluation(
            model,
            dataset,
            with_streams=options.streams,
            thresholds=options.thresholds,
            with_depth=not options.without_depth,
            with_superpixel_metrics=options.superpixels,
            save_map=map_writers[name].save_map if options.output else None,
        )
        results[name] = evaluation.evaluate_dataset()
        if options.superpixels and not results[name].superpixel_metrics:
            raise InputError(NO_SUPERPIXELS_MESSAGE)

    if jax.process_index() != 0:
        return
    if options.per_image:
        csv_writer.write(options.per_image, _format_per_image_csv(datasets, results))
    if map_writers:
        method_info = model_cost.describe_model(model)
        for map_writer in map_writers.values():
            map_writer.save_method_info(method_info)
    if options.json:
        _print_json(results)
    else:
        _print_tables(results, with_superpixel_metrics=options.superpixels)


def _format_per_image_csv(datasets: dict[str, Any], results: dict[str, "EvaluationResult"]) -> str:
    from stenet_jax import metrics

    rows: list[list[object]] = [["dataset", "image", *metrics.KEYS]]
    for title, result in results.items():
        assert result.image_scores is not None
        image_rows = zip(datasets[title].names, result.image_scores.tolist(), strict=True)
        rows += [[title, name, *scores] for name, scores in image_rows]
    return text.format_csv(rows)


def _print_json(results: dict[str, "EvaluationResult"]) -> None:
    """Prints {dataset: entry}, or only the entry if there is one dataset."""
    entries = {}
    for name, result in results.items():
        rows = {row: accumulator.scores() for row, accumulator in result.accumulators.items()}
        entry: dict[str, Any] = rows.pop("model")
        if rows:
            entry["rows"] = rows
        if result.superpixel_metrics:
            entry["superpixels"] = result.superpixel_metrics
        entries[name] = entry
    shared.print_json(entries if len(entries) > 1 else next(iter(entries.values())))


def _print_tables(results: dict[str, "EvaluationResult"], with_superpixel_metrics: bool) -> None:
    scores_by_label = {}
    for name, result in results.items():
        for row, accumulator in result.accumulators.items():
            label = name if row == "model" else f"{name}: {row}"
            scores_by_label[label] = accumulator.scores()
    shared.print_metrics(scores_by_label)
    if with_superpixel_metrics:
        for name, result in results.items():
            print(f"\n{_format_superpixel_table(name, result.superpixel_metrics)}")


def _format_superpixel_table(dataset_name: str, superpixel_metrics: dict[str, float]) -> str:
    """Returns a table with a row for each level, from keys of the form "<level>/<column>"."""
    levels = dict.fromkeys(key.partition("/")[0] for key in superpixel_metrics)
    columns = dict.fromkeys(key.partition("/")[2] for key in superpixel_metrics)
    rows = [[dataset_name, *(column.replace("/", " ") for column in columns)]]
    for level in levels:
        values = [superpixel_metrics[f"{level}/{column}"] for column in columns]
        rows.append([level, *(f"{value:.3f}" for value in values)])
    return text.format_columns(rows)
