"""Validation of a model config."""

import pytest

from stenet_jax import InputError
from tests import helpers


@pytest.mark.parametrize(
    ("field", "value"),
    [("cells", (3,)), ("window", 4), ("width", 9), ("generator", "slic"), ("wdith", 8), ("depth_pyramid", "resnet18")],
)
def test_invalid_model_setting_is_rejected(field, value):
    with pytest.raises(InputError, match=field):
        helpers.build_micro_network(**{field: value})
