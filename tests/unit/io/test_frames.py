import random

import pytest

from stenet_jax.io import frames


@pytest.mark.parametrize("stems", [["f2", "f10", "g1"], ["9.9", "10.25", "10.5"], ["take2_9", "take2_10", "take10_1"]])
def test_names_sort_in_natural_order(stems):
    expected = [f"{stem}.png" for stem in stems]
    assert frames.sort_names(set(expected)) == expected


@pytest.mark.parametrize("pattern", ["{}.png", "frame_{}.jpg", "cam2_{}_rgb.png"])
def test_timestamps_sort_by_time(pattern):
    rng = random.Random(0)
    expected = [pattern.format(time) for time in sorted(1_700_000_000 + 3 * rng.random() for _ in range(100))]
    assert frames.sort_names(sorted(expected, reverse=True)) == expected


def test_dotted_counters_sort_as_integers():
    expected = [f"take{take}.{frame}.png" for take in (1, 2) for frame in range(12)]
    assert frames.sort_names(sorted(expected)) == expected
