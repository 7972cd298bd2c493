"""The commands of docs/reproduction.md, on mock downloads and with a small config."""

import csv
import functools
import glob
import http.server
import re
import shutil
import socket
import subprocess
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from stenet_jax.training import recipes
from tests import documented_examples, helpers, mock_downloads

SMALL_CONFIG = f"""
import runpy

def get_config():
    config = runpy.run_path({str(recipes.RECIPES["stenet-swin-b"])!r})["get_config"]()
    config.update(batch=4, epochs=2, weights="mock/encoder")
    config.model.update({helpers.ONE_LEVEL!r}, width=8)
    return config
"""
ENCODER_SHAPES = {"proj.weight": (16, 3, 4, 4), "proj.bias": (16,), "norm.weight": (16,), "norm.bias": (16,)}


class MockHub(http.server.BaseHTTPRequestHandler):
    """Answers every request with the weights of the small config's encoder."""

    content = safetensors.numpy.save(
        {f"patch_embed.{name}": np.random.default_rng(0).random(shape, "f") for name, shape in ENCODER_SHAPES.items()}
    )

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": len(self.content)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), MockHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = functools.partial(huggingface_hub.hf_hub_download, endpoint=f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield
        server.shutdown()


def list_row_labels(latex_table):
    return re.findall(r"^\{(.+?)\} & ", latex_table, re.MULTILINE)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("mock_hub")
def test_documented_commands_lead_from_downloads_to_tables(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Other tests reuse their compiled programs.
    (tmp_path / "small.py").write_text(SMALL_CONFIG)
    monkeypatch.setitem(recipes.RECIPES, "stenet-swin-b", tmp_path / "small.py")
    mock_downloads.write_downloads(tmp_path / "downloads", monkeypatch)

    network_calls = []

    def reject_network_call(*arguments, **_):
        network_calls.append(arguments)
        raise OSError("the network is disabled")

    commands = documented_examples.read_commands("docs/reproduction.md")
    assert [command[1] for command in commands[:2]] == ["prepare", "train"]
    for program, *patterns in commands:
        arguments = [path for pattern in patterns for path in (sorted(glob.glob(pattern)) or [pattern])]
        if program != "stenet":
            subprocess.run([program, "-halt-on-error", *arguments], stdin=subprocess.DEVNULL, check=True)
            continue
        result = run_cli(*arguments)
        assert result.status == 0, result.err
        if arguments[0] == "prepare":
            shutil.rmtree("downloads")
            monkeypatch.setattr(socket, "getaddrinfo", reject_network_call)
            monkeypatch.setattr(socket.socket, "connect", reject_network_call)
    assert not network_calls

    for name in ("report/report", "report/comparison", "runs/table-v/sweep", "figures/modules", "figures/generators"):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    _, table_i, table_ii, *_ = (tmp_path / "report/report.tex").read_text().split(r"\begin{table*}")
    assert re.findall(r"\{c\}\{(.+?)\}", table_i) == ["NJU2K", "NLPR", "DUT-RGBD"]
    assert re.findall(r"\{c\}\{(.+?)\}", table_ii) == ["LFSD", "SIP", "STERE", "SSD"]
    resnet_group, swin_group, own_group = map(list_row_labels, table_i.split(r"\midrule")[1:])
    assert (len(resnet_group), len(swin_group), own_group) == (11, 5, ["ours"])
    assert r"{STENet (published)} & {Swin-B} & {180.5} & {118.3} & {-} & \textbf{.023}" in table_i

    sweep_table = (tmp_path / "runs/table-v/sweep.tex").read_text().split(r"\begin{table*}")[1]
    assert re.findall(r"\{c\}\{(.+?)\}", sweep_table) == ["NJU2K", "LFSD", "SIP", "mean of the sets"]
    assert list_row_labels(sweep_table.split(r"\midrule")[2]) == ["generator=k-means", "generator=k-means (published)"]

    # The report scores the saved maps against the prepared masks, and `eval` scored the same maps in memory.
    image_rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    report_rows = csv.DictReader((tmp_path / "report/report.csv").read_text().splitlines())
    (sip_row,) = (row for row in report_rows if (row["dataset"], row["method"]) == ("SIP", "ours"))
    sip_scores = [float(row["s"]) for row in image_rows if row["dataset"] == "SIP"]
    assert len(sip_scores) == 3
    assert float(sip_row["s"]) == pytest.approx(np.mean(sip_scores))
    assert int(sip_row["params"].removesuffix(".0")) == run_cli("info", "runs/swin-b", "--json").json()["params"]
