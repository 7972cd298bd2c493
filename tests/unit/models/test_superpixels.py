"""Validation of the superpixel generator's fields."""

import pytest

from stenet_jax import InputError
from stenet_jax.models import Generator


def test_cell_size_must_be_positive():
    with pytest.raises(InputError, match=r"Generator\.cell .*got 0"):
        Generator(cell=0)


def test_window_size_must_be_odd():
    with pytest.raises(InputError, match=r"Generator\.window .*4.*odd"):
        Generator(cell=2, window=4)
