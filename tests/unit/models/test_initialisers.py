"""Initialisation of parameters on the host."""

import flax.linen as nn
import numpy as np
import pytest

from stenet_jax.models.layers import initialisers


def test_host_initialisation_supports_flax_initialisers():
    class MixedInitialisers(nn.Module):
        @nn.compact
        def __call__(self, x):
            normal = self.param("normal", initialisers.make_normal_initialiser(2), (1000,))
            constant = self.param("constant", nn.initializers.constant(3), ())
            return x * normal * constant

    params = initialisers.init_on_host(MixedInitialisers(), 0, np.zeros(1000, np.float32))["params"]
    assert params["constant"] == 3
    assert params["normal"].std() == pytest.approx(2, rel=0.1)
