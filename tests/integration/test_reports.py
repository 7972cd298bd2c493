"""`stenet report`: datasets by name, backbones, the breakdown, and the page in a browser."""

import csv
import io
import json
import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests import helpers
from tests.references import sod

HOSTILE_NAME = "<img src=x onerror=alert(1)> <!--<script>$curves"
IMAGE_NAMES = [*(f"{index:04d}" for index in range(59)), HOSTILE_NAME]
NOISY_METHOD = "<b>noisy&amp;"


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def draw_mask(index):
    """Returns 1 to 3 squares, which cover from 2 % to 47 % of the image."""
    mask = np.zeros((48, 96), np.uint8)
    size = 9 + index % 4 * 6
    for left in range(2, 2 + 32 * (1 + index % 3), 32):
        mask[10 : 10 + size, left : left + size] = 255
    return mask


def draw_map(method, index):
    """`shifted` has false positives below each square and false negatives at its top."""
    if method == "shifted":
        return np.roll(draw_mask(index), 1 + index % 7, axis=0)
    noise = np.random.default_rng(index).integers(0, 4 * index + 1, (48, 96))
    return np.abs(draw_mask(index) - noise).astype(np.uint8)


@pytest.fixture
def run_report(run_cli, tmp_path):
    dataset = helpers.write_dataset(tmp_path / "packs/RGBD135", IMAGE_NAMES, shape=(48, 96))
    for index, name in enumerate(IMAGE_NAMES):
        cv2.imwrite(str(dataset / f"GT/{name}.png"), draw_mask(index))
        for method, alias in {"shifted": "des", NOISY_METHOD: "RGBD135"}.items():
            (tmp_path / "maps" / method / alias).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(tmp_path / "maps" / method / alias / f"{name}.png"), draw_map(method, index))
    return lambda *flags: run_cli("report", tmp_path / "maps", "--data", tmp_path / "packs", *flags)


def test_datasets_of_eval_give_scores_of_mask_directories(run_cli, run_report, tmp_path):
    result = run_report("--format", "csv", "--datasets", "Des")
    assert len(parse_csv(result.out)) == 2
    assert result.out == run_cli("report", tmp_path / "maps", tmp_path / "packs", "--format", "csv").out
    assert run_report().out.startswith("DES: 60 images")
    assert run_cli("report", tmp_path / "maps").has_error("GT_ROOT", "--data")
    (tmp_path / "flat").mkdir()
    assert run_cli("report", tmp_path / "maps", tmp_path / "flat").has_error("has no subdirectory")
    assert run_report("--images", "DES/77", "-o", tmp_path / "out").has_error("no image '77'")


def test_breakdown_matches_pysodmetrics_on_each_group(run_report, tmp_path):
    lines = [f"{index}.jpg;{'dark' if index < 20 else 'Bright' if index % 2 else 'bright'}" for index in range(50)]
    (tmp_path / "attributes.csv").write_text("\n".join(["My attributes", "Image;light", *lines]), "utf-8-sig")
    rows = parse_csv(run_report("--attributes", tmp_path / "attributes.csv", "--format", "csv").out)
    rows = {(row["attribute"], row["value"]): row for row in rows if row["method"] == NOISY_METHOD}
    expected_indices = {
        ("light", "dark"): range(20),
        ("light", "bright"): range(20, 50),
        ("object count", "2"): range(1, 60, 3),
        ("object size", "40 to 100 %"): range(11, 60, 12),
    }
    for group, indices in expected_indices.items():
        expected = sod.compute_scores([(draw_map(NOISY_METHOD, index), draw_mask(index)) for index in indices])
        assert {key: float(rows[group][key]) for key in expected} == pytest.approx(expected, abs=1e-6)
        assert int(rows[group]["count"]) == len(indices)
    assert sum(int(row["count"]) for (attribute, _), row in rows.items() if attribute == "object size") == 60


def test_methods_are_ranked_within_their_backbone(run_report, tmp_path):
    shutil.copytree(tmp_path / "packs/RGBD135/GT", tmp_path / "maps/exact/DES")
    backbones = {"exact": "Swin-B", "shifted": "resnet50", NOISY_METHOD: "Res50"}
    for method, backbone in backbones.items():
        (tmp_path / "maps" / method / "method.json").write_text(json.dumps({"backbone": backbone, "params": 2.5e7}))

    def list_ranks(*flags):
        rows = [line.split() for line in run_report(*flags).out.splitlines()[2:5]]
        assert all(row[2] == "25.0" for row in rows)
        return sorted((row[1], row[-1]) for row in rows)

    assert list_ranks() == [("ResNet-50", "1"), ("ResNet-50", "2"), ("Swin-B", "1")]
    assert list_ranks("--no-groups") == [("ResNet-50", "2"), ("ResNet-50", "3"), ("Swin-B", "1")]
    (tmp_path / "maps/exact/method.json").write_text('{"flops": 3}')
    assert run_report().has_error("method.json", "flops", "gmac")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_sorts_gallery_colours_errors_and_shows_names_as_text(run_report, tmp_path):
    assert run_report("-o", tmp_path / "out", "--compare", "shifted", NOISY_METHOD).status == 0
    page_path = shutil.move(tmp_path / "out/report.html", tmp_path / "alone.html")
    scores = {
        method: {name: sod.compute_scores([(draw_map(method, x), draw_mask(x))]) for x, name in enumerate(IMAGE_NAMES)}
        for method in ("shifted", NOISY_METHOD)
    }

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for event_name in ("pageerror", "dialog", "console", "request"):
            page.on(event_name, lambda event: events.append(event))
        page.goto(page_path.as_uri())

        def list_names():
            return page.locator("#rows .name").all_text_contents()

        differences = [scores["shifted"][name]["s"] - scores[NOISY_METHOD][name]["s"] for name in list_names()]
        assert len(differences) == 50
        assert np.diff(differences).min() > -3e-4
        first_page_names = list_names()
        page.click("#next")
        assert sorted(first_page_names + list_names()) == sorted(IMAGE_NAMES)

        page.select_option("#second", index=0)
        page.select_option("#first", label=NOISY_METHOD)
        page.select_option("#metric", label="MAE")
        assert list_names()[0] == max(IMAGE_NAMES, key=lambda name: scores[NOISY_METHOD][name]["mae"])
        assert NOISY_METHOD in page.locator("#scores th").all_text_contents()

        page.fill("#filter", "0027")  # One square of 27 pixels at (10, 2), which `shifted` moves down by 7.
        row = cv2.imdecode(np.frombuffer(page.locator("#rows img").screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB)
        colours = row[np.rint(np.array([13, 27, 40]) * 156 / 96).astype(int), 4 * 160 + 25]
        np.testing.assert_allclose(colours, [[0, 128, 255], [255, 255, 255], [255, 128, 0]], atol=45)
    assert [getattr(event, "url", event) for event in events] == [page_path.as_uri()]
