"""Runs `stenet train`."""

import sys

from stenet_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
