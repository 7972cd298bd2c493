import pytest

from stenet_jax.study import headline


@pytest.mark.parametrize(
    ("upper_bounds", "expected_side"),
    [([5, -1, -9], 48), ([-1, 2, -9], 96), ([-1, -2, 0.1], None), ([3, -1, None], 48)],
    ids=["crossover", "noise at a small size", "no win", "dense does not fit"],
)
def test_winning_side_needs_significant_win_at_all_larger_sizes(upper_bounds, expected_side):
    rows = [{"side": 24 * 2**index, "forward_over_dense_ms_high": bound} for index, bound in enumerate(upper_bounds)]
    assert headline.find_first_winning_side(rows, "forward") == expected_side
