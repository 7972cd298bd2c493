import sys

from stenet_jax.cli import main

sys.exit(main())
