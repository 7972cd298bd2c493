"""Validation of SAGEM's fields."""

import jax
import pytest

from stenet_jax import InputError
from stenet_jax.models import SAGEM
from tests.module_helpers import make_module_inputs


def test_head_count_must_divide_channel_count():
    with pytest.raises(InputError, match=r"SAGEM\.heads.*3.*8"):
        jax.eval_shape(SAGEM(heads=3).init, jax.random.key(0), *make_module_inputs())
