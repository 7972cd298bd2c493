"""`stenet score` and `stenet report` on directories of saliency maps."""

import csv
import io
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from stenet_jax.data import splits
from stenet_jax.data.synthetic import shapes
from tests import helpers
from tests.references import sod

# These method names need escaping in Markdown and LaTeX, or in CSV.
MARKUP_NAME = "a_b&c%"
FORMULA_NAME = "=1+1"
LATEX_NAME = r"[$x^{\}$|~#"  # A trailing "~" would hide the directory from `epath`, as a backup file.
BLUR_SIGMAS = {"sharp": 1, MARKUP_NAME: 3, FORMULA_NAME: 6, LATEX_NAME: 9}
EXAMPLE_NAMES = ["1", "10", "2", "3", "-4"]
DATASET_ALIASES = {"NJU2K": "NJUD", "custom": "Custom"}


def write_palette_mask(path, mask):
    image = Image.fromarray(mask // 255)
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(path)


MASK_WRITERS = {
    "1-bit.png": lambda path, mask: Image.fromarray(mask > 0).save(path),
    "ones.png": lambda path, mask: Image.fromarray(mask // 255).save(path),
    "rgb.png": lambda path, mask: Image.fromarray(np.dstack([mask] * 3)).save(path),
    "lossy.jpg": lambda path, mask: Image.fromarray(mask).save(path),
    "16-bit.png": lambda path, mask: Image.fromarray(mask * np.uint16(257)).save(path),
    "palette.png": write_palette_mask,
    "cutout.png": lambda path, mask: Image.fromarray(np.dstack([np.zeros_like(mask)] * 3 + [mask])).save(path),
    "floats.tiff": lambda path, mask: tifffile.imwrite(path, np.float32(mask / 255)),
}


def read_grey(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def root(tmp_path):
    """A directory with `gt/<dataset>`, and blurred masks as `maps/<method>/<dataset alias>`."""
    for seed, (dataset, alias) in enumerate(DATASET_ALIASES.items()):
        directory = helpers.write_dataset(tmp_path / "gt" / dataset, EXAMPLE_NAMES, endings=("", "", "_GT"), seed=seed)
        for method, sigma in BLUR_SIGMAS.items():
            map_directory = tmp_path / "maps" / method / alias
            map_directory.mkdir(parents=True)
            for name in EXAMPLE_NAMES:
                mask = read_grey(directory / f"GT/{name}_GT.png")
                cv2.imwrite(str(map_directory / f"{name}.png"), cv2.GaussianBlur(mask, (0, 0), sigma))
    return tmp_path


@pytest.fixture
def run_report(run_cli, root):
    return lambda *flags: run_cli("report", root / "maps", root / "gt", *flags)


@pytest.fixture
def standard_nju2k_split(monkeypatch):
    """Makes the directory NJU2K count as the standard test split."""
    split = splits.Split("nju2k", "test", len(EXAMPLE_NAMES), "")
    monkeypatch.setattr(splits, "identify_split", lambda _, name: split if name == "NJU2K" else None)


def test_score_matches_pysodmetrics_and_does_not_modify_inputs(run_cli, root):
    maps = root / "maps" / MARKUP_NAME / "Custom"
    masks = root / "gt/custom/GT"
    original_files = {path: path.read_bytes() for path in root.rglob("*.png")}
    pairs = {name: (read_grey(maps / f"{name}.png"), read_grey(masks / f"{name}_GT.png")) for name in EXAMPLE_NAMES}

    flags = "--json", "--per-image", root / "rows.csv", "--curves", root / "curves.csv"
    actual = run_cli("score", maps, masks, *flags).json()
    expected = {"count": 5} | sod.compute_scores(pairs.values())
    assert set(actual) - set(expected) == {"boundary_iou"}
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-6)

    actual_rows = {row["image"]: float(row["s"]) for row in parse_csv((root / "rows.csv").read_text())}
    expected_rows = {name.replace("-", "'-"): sod.compute_scores([pair])["s"] for name, pair in pairs.items()}
    assert actual_rows == pytest.approx(expected_rows)
    assert max(float(row["f"]) for row in parse_csv((root / "curves.csv").read_text())) == actual["max_f"]
    assert run_cli("score", maps, masks, "--per-image", maps / "1.png").has_error(".csv")
    assert {path: path.read_bytes() for path in root.rglob("*.png")} == original_files


def test_score_warns_about_suspicious_inputs(run_cli, root):
    maps = root / "maps" / MARKUP_NAME / "Custom"
    masks = root / "gt/custom/GT"
    assert run_cli("score", maps, masks).err == ""
    assert "5 of 5 masks have more grey" in run_cli("score", masks, maps).err

    cv2.imwrite(str(masks / "1_GT.png"), np.zeros((48, 64), np.uint8))
    cv2.imwrite(str(maps / "2.png"), np.zeros((64, 64), np.uint8))
    (masks / "4.mat").write_bytes(b"MATLAB")
    log = run_cli("score", maps, masks).err
    assert "1 of 5 masks are empty" in log
    assert "1 of 5 maps have another aspect ratio" in log
    assert "4.mat" in log


def test_score_accepts_dataset_without_rgb_images(run_cli, root):
    shutil.rmtree(root / "gt/custom/RGB")
    assert run_cli("score", root / "maps/sharp/Custom", root / "gt/custom", "--json").json()["count"] == 5


@pytest.mark.parametrize("file_name", MASK_WRITERS)
def test_score_reads_mask_format(run_cli, tmp_path, file_name):
    _, _, mask = shapes.draw_scene(np.random.default_rng(0))
    (tmp_path / "maps").mkdir()
    (tmp_path / "masks").mkdir()
    mask_path = tmp_path / "masks" / file_name
    MASK_WRITERS[file_name](mask_path, mask)
    cv2.imwrite(str(tmp_path / "maps" / f"{mask_path.stem}.png"), mask)
    assert run_cli("score", tmp_path / "maps", tmp_path / "masks", "--json").json()["mae"] == 0


def test_score_imports_neither_jax_nor_tensorflow(root):
    code = """
import sys
from stenet_jax import cli
assert cli.main(sys.argv[1:]) == 0
assert not {"jax", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, "score", root / "maps/sharp/Custom", root / "gt/custom"], check=True)


@pytest.mark.parametrize("fault", ["missing", "truncated", "transposed"])
def test_invalid_map_is_reported_unless_partial(run_cli, run_report, root, fault):
    maps = root / "maps/sharp/Custom"
    masks = root / "gt/custom/GT"
    reported_path = maps / "10.png"
    if fault == "missing":
        reported_path.unlink()
        reported_path = masks / "10_GT.png"
    else:
        _, transposed_png = cv2.imencode(".png", np.zeros((64, 48), np.uint8))
        reported_path.write_bytes(transposed_png[:20] if fault == "truncated" else transposed_png)

    assert run_cli("score", maps, masks).has_error(reported_path, "--partial")
    assert "4 of 5" in run_cli("score", maps, masks, "--partial").out
    assert run_report().has_error(reported_path)
    assert "4 of 5 images" in run_report("--partial").out


def test_report_ranks_methods_escapes_names_and_plots(run_report, root):
    output = root / "out"
    flags = "--intervals", "--compare", "sharp", MARKUP_NAME, "--worst", MARKUP_NAME, "--examples", 2
    assert run_report(*flags, "-o", output).status == 0

    rows = [row for row in parse_csv((output / "report.csv").read_text()) if row["dataset"] == "custom"]
    ranks = {row["method"]: row["rank"] for row in rows}
    assert ranks == {"sharp": "1", MARKUP_NAME: "2", f"'{FORMULA_NAME}": "3", LATEX_NAME: "4"}
    assert all(float(row["s_low"]) < float(row["s"]) < float(row["s_high"]) for row in rows)

    lines = (output / "report.md").read_text().splitlines()
    assert any(line.startswith("| sharp | **") for line in lines)
    assert any(line.startswith(r"| a\_b\&c% | *.") for line in lines)
    assert "published" not in "".join(lines)

    assert min(helpers.measure_panel_colour(output / "curves.png", 2)) > 0.002
    assert helpers.measure_panel_colour(output / "sheet-custom.png", 7)[0] > 0.2  # The column of RGB images.
    is_dark = helpers.read_image(output / "sheet-custom.png")[..., :3].max(2) < 30
    mask_and_map_columns = np.array_split(is_dark, 7, axis=1)[2:]
    assert all(0.3 < column.mean() < 0.9 for column in mask_and_map_columns)


@pytest.mark.usefixtures("standard_nju2k_split")
def test_report_adds_labelled_paper_results_for_standard_split(run_report):
    rows = parse_csv(run_report("--columns", "all", "--format", "csv").out)
    published_rows = {row["method"]: row for row in rows if row["source"] != "measured"}
    assert {row["dataset"] for row in published_rows.values()} == {"NJU2K"}
    assert published_rows["STENet Swin-B"]["source"] == "published: STENet Table I"
    assert published_rows["STENet Swin-B"]["s"] == "0.932"
    assert published_rows["CAVER ResNet-50"]["weighted_f"] == "0.906"
    assert "whole data set" in published_rows["LHM"]["source"]
    assert "whole" not in published_rows["DF"]["source"]

    table = run_report("--columns", "d3net").out
    assert ".514†" in table
    assert "D3Net (published)" in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("standard_nju2k_split")
def test_latex_report_compiles(run_report, root):
    flags = "--format", "latex", "--columns", "d3net", "--intervals", "--compare", FORMULA_NAME, MARKUP_NAME
    (root / "report.tex").write_text(run_report(*flags).out)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    process = subprocess.run(command, cwd=root, capture_output=True)
    assert process.returncode == 0, process.stdout.decode()[-2000:]
