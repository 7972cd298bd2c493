"""The operation counts and the memory of single modules."""

import numpy as np
import pytest

from stenet_jax.models.macs import count_macs
from stenet_jax.runtime import hlo_analysis
from stenet_jax.study import costs, profiler


def make_forward_pass(mechanism, size):
    """Returns the jitted forward pass of `mechanism` on a `size` x `size` map, and its arguments."""
    subject = costs.Case(mechanism, size).make_subject()
    programs, arguments = profiler.make_programs(subject.module, subject.inputs)
    return programs["forward"], arguments


def test_sagem_attention_macs_match_manual_count():
    forward, arguments = make_forward_pass("sagem", 24)
    pixel_count = 24**2
    superpixel_count = 4
    width = 64
    matmul_count = 2 * (4 + 5)  # Each modality has four in SAGEM, and five in two iterations of the generator.
    assert count_macs(forward, *arguments).attention_macs == matmul_count * pixel_count * superpixel_count * width


@pytest.mark.parametrize("mechanism", ["generator:stenet", "salrm"])
def test_cost_is_linear_in_pixel_count(mechanism):
    def measure_costs(size):
        forward, arguments = make_forward_pass(mechanism, size)
        count = count_macs(forward, *arguments)
        peak_bytes = hlo_analysis.get_peak_bytes(forward.lower(*arguments).compile())
        return np.array([count.macs, count.attention_macs, peak_bytes])

    assert measure_costs(192) / measure_costs(96) == pytest.approx([4, 4, 4], rel=0.15)
