"""The variants of a sweep."""

import pytest

from stenet_jax import models
from stenet_jax.study.sweep import runs, variants
from stenet_jax.utils.files import Path, make_safe_filename

VARIED_FIELDS = ["model.cells=(4,4),[2, 2]", "batch=4,8"]


def test_variants_are_cartesian_product_and_tuples_are_not_split():
    actual = [tuple(overrides.values()) for overrides in variants.combine_variants(None, VARIED_FIELDS).values()]
    assert actual == [("(4,4)", "4"), ("(4,4)", "8"), ("[2, 2]", "4"), ("[2, 2]", "8")]


def test_variant_labels_map_to_distinct_safe_filenames():
    labels = [*variants.combine_variants(None, VARIED_FIELDS), "a/b", "a_b", "..", "", "é" * 300, "è" * 300]
    filenames = [make_safe_filename(label) for label in labels]
    assert len(set(filenames)) == len(filenames)
    for filename in filenames:
        assert "/" not in filename
        assert filename.strip(".")
        assert len(filename) < 100


@pytest.mark.parametrize(
    ("name", "variant_count"), [("table-iii", 8), ("table-iv", 8), ("table-v", 4), ("table-vi", 3)]
)
def test_paper_table_has_distinct_models_including_published_one(name, variant_count, tmp_path):
    planned_runs = runs.plan_runs("stenet-swin-b", {}, variants.combine_variants(name, []), 1, Path(tmp_path))
    networks = {models.build(run.config.model.to_dict()) for run in planned_runs}
    assert len(planned_runs) == variant_count
    assert len(networks) == variant_count
    assert models.PRESETS["stenet-swin-b"] in networks
