"""Array operations: a reference implementation of each, and faster ones for specific devices."""

from stenet_jax.ops import reference  # Registers the operations before any implementation names one.

__all__ = ["reference"]
