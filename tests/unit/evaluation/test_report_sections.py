from stenet_jax.evaluation.report import published, sections
from stenet_jax.study.sweep.variants import NAMED_SWEEPS


def test_ranks_match_d3net_table_iv():
    ranks = sections.rank_rows(published.get_published_rows("nju2k", "d3net"), published.COLUMNS["d3net"])
    assert ranks == [17, 16, 14, 17, 15, 12, 10, 13, 9, 11, 7, 7, 6, 5, 4, 3, 2, 1]


def test_every_row_of_stenet_tables_has_backbone():
    rows = {row.method: row for row in published.get_published_rows("sip", "stenet")}
    assert len(rows) == 16
    assert all(method.endswith(f" {row.info.backbone}") for method, row in rows.items())
    assert (rows["STENet Swin-B"].info.params, rows["STENet Swin-B"].info.gmac) == (180.5e6, 118.3)


def test_published_ablations_have_labels_of_named_sweeps():
    for name in ("table-iii", "table-iv", "table-v", "table-vi"):
        scores = published.get_published_ablation(name)
        assert list(scores) == ["nju2k", "lfsd", "sip", "mean"]
        expected_labels = set(NAMED_SWEEPS[name]) - {"cells=(1, 1, 1, 1)"}  # It ran out of memory in the paper.
        assert all(set(variants) == expected_labels for variants in scores.values())
    assert published.get_published_ablation("table-iii")["lfsd"]["CAF+SALRM"]["mae"] == 0.047
    assert published.get_published_ablation("table-vi")["sip"]["window=7"]["weighted_f"] == 0.893
