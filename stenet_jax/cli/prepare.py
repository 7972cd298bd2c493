"""Convert the benchmarks and download the pretrained weights of a config, so that its runs need no network.

Set any field of the config with --config.<field>=<value>, as for training.
"""

import argparse

from stenet_jax.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--data", nargs="+", action="extend", default=[], metavar="NAME", help="also prepare these test datasets"
    )
    shared.add_benchmark_directories(parser)


def run_command(options: argparse.Namespace) -> None:
    from stenet_jax.training import data_sources, initialisation
    from stenet_jax.training.config import loader

    directory_overrides = {"data.manual_dir": options.manual_dir, "data.tfds_dir": options.tfds_dir}
    overrides = shared.parse_overrides(options) | {name: value for name, value in directory_overrides.items() if value}
    config = loader.load_config(options.config, overrides)
    dataset_resolver = data_sources.make_resolver(config.data)
    dataset_resolver.check_available(training_arguments=[config.data.train], test_arguments=options.data)

    for source in initialisation.download_initial_weights(config):
        print(f"weights: {source}", flush=True)
    for dataset in data_sources.open_training_data(config.data):
        print(f"train: {dataset.title}, {len(dataset.names)} examples", flush=True)
    for name, dataset in dataset_resolver.open_test_sets(options.data).items():
        print(f"test: {name}, {len(dataset.names)} examples")
