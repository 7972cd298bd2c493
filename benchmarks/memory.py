"""Reports the compiler's memory estimate for a training step, with and without rematerialisation and bfloat16."""

import argparse
import itertools

import jax

from benchmarks import timing
from stenet_jax.runtime import compilation_cache
from stenet_jax.training import factory, sharding
from stenet_jax.training.config import loader

MIB = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="stenet-swin-b", help="the training config (default: %(default)s)")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"], help="the compute dtypes to compare")
    options = parser.parse_args()
    compilation_cache.enable_cache()
    mesh = sharding.make_mesh(jax.devices()[:1])
    rows: timing.Table = [["dtype", "remat", "batch", "state, MiB", "scratch, MiB", "scratch for each image, MiB"]]
    for dtype, remat in itertools.product(options.dtypes, ("false", "true")):
        config = loader.load_config(options.config, {"dtype": dtype, "remat": remat})
        trainer = factory.make_trainer(config, 1000, mesh)
        compiled_step = trainer.lower_step(config.batch).compile()
        state_mib = sharding.get_bytes_per_device(trainer.abstract_state) // MIB
        scratch_mib = compiled_step.memory_analysis().temp_size_in_bytes // MIB
        rows.append([dtype, remat, config.batch, state_mib, scratch_mib, scratch_mib // config.batch])
    timing.print_table(f"{options.config}, compiled for {jax.default_backend()}", rows)


if __name__ == "__main__":
    main()
