import numpy as np
import pytest
import scipy.stats

from stenet_jax.runtime import timing


@pytest.mark.parametrize("count", [6, 9, 10, 15, 40])
def test_interval_of_median_matches_scipy(count):
    samples = np.random.default_rng(count).lognormal(size=count)
    expected = scipy.stats.quantile_test(samples).confidence_interval(0.95)
    assert timing.estimate_median(samples) == (np.median(samples), expected.low, expected.high)


def test_rounds_are_interleaved_in_varying_order(monkeypatch):
    monkeypatch.setattr(timing, "MIN_SAMPLE_SECONDS", 1e-12)
    calls = []
    samples = timing.sample_seconds({name: lambda name=name: calls.append(name) for name in "abc"}, round_count=5)
    rounds = ["".join(calls[start : start + 3]) for start in range(3, len(calls), 3)]
    assert [sorted(names) for names in rounds] == [list("abc")] * 5
    assert len(set(rounds)) > 1
    assert all(values.shape == (5,) for values in samples.values())
