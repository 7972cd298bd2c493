"""`stenet export` to an ONNX file."""

import re

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import stenet_jax
from stenet_jax.data.synthetic import shapes
from stenet_jax.export.onnx import primitives, quantisation
from tests import sample_inputs


def test_export_writes_one_valid_file_that_matches_jax(run_cli, trained_workdir, tmp_path):
    assert run_cli("export", trained_workdir, "-o", tmp_path / "model.onnx").status == 0
    (path,) = tmp_path.iterdir()
    onnx.checker.check_model(path, full_check=True)

    # The CUDA provider supports neither GatherND on int32 nor Asinh.
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    element_types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    gathered_types = {element_types[node.output[0]] for node in graph.node if node.op_type == "GatherND"}
    assert gathered_types
    assert onnx.TensorProto.INT32 not in gathered_types
    assert "Asinh" not in {node.op_type for node in graph.node}

    model = stenet_jax.load(trained_workdir, dtype="float32")
    rng = np.random.default_rng(5)
    examples = [model.prepare(*shapes.draw_scene(rng)[:2]) for _ in range(3)]
    rgb, depth = map(np.stack, zip(*examples, strict=True))
    expected = jax.jit(model.apply)(model.params, rgb, depth)
    session = onnxruntime.InferenceSession(path)
    for batch_size in (1, 3):
        actual = session.run(None, {"rgb": rgb[:batch_size], "nearness": depth[:batch_size]})[0]
        assert np.abs(actual - expected[:batch_size]).mean() < 1e-5


def test_incorrect_graph_is_not_written(run_cli, trained_workdir, tmp_path, monkeypatch):
    monkeypatch.setitem(primitives.BROADCASTING_RULES, "logistic", primitives.BROADCASTING_RULES["tanh"])
    assert run_cli("export", trained_workdir, "-o", tmp_path / "model.onnx").has_error("off by", "nothing was written")
    assert not list(tmp_path.iterdir())


def test_int8_export_is_close_to_jax_and_states_its_loss(run_cli, trained_workdir, model, tmp_path, monkeypatch):
    monkeypatch.setattr(quantisation, "MIN_QUANTISED_ELEMENTS", 256)  # The test model has no larger kernel.
    result = run_cli("export", trained_workdir, "-o", tmp_path / "model.onnx", "--int8")
    assert result.status == 0
    assert re.fullmatch(r"on 3 generated scenes, .* loses -?0\.0\d+ of S .*\n", result.err)
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert sum(constant.data_type == onnx.TensorProto.INT8 for constant in graph.initializer) > 10

    rgb, depth = sample_inputs.make_model_batch(model, 2)
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"rgb": rgb, "nearness": depth})
    assert 1e-5 < np.abs(actual - jax.jit(model.apply)(model.params, rgb, depth)).mean() < 0.02

    monkeypatch.setattr("stenet_jax.export.onnx.MAX_INT8_MEAN_ABSOLUTE_ERROR", 1e-6)
    assert run_cli("export", trained_workdir, "-o", tmp_path / "other.onnx", "--int8").has_error("remove --int8")
    assert not (tmp_path / "other.onnx").exists()


@pytest.mark.parametrize(("name", "flags"), [("model.jax", ["--int8"]), ("model.onnx", ["--dtype", "bfloat16"])])
def test_flag_of_other_format_is_rejected(run_cli, trained_workdir, tmp_path, name, flags):
    assert run_cli("export", trained_workdir, "-o", tmp_path / name, *flags).has_error(flags[0])
