"""Runs `stenet eval`."""

import sys

from stenet_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
