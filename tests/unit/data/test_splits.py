from stenet_jax.data import splits


def test_fingerprints_match_standard_splits(real_data):
    for split in splits.SPLITS:
        title = f"{split.benchmark.replace('_', '-')}-{split.part}"
        names = (real_data / "splits" / f"{title}.txt").read_text().split()
        assert splits.identify_split(names, title) == split
        assert "names differ" in splits.describe_split([*names[1:], "other"], title)
    assert splits.identify_split([str(index) for index in range(1, 101)], "custom") is None
