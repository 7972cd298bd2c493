import jax

from stenet_jax.runtime import devices


def test_inference_optimisation_level_applies_only_to_cpu_and_yields_to_user_flag(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert devices.get_inference_compiler_options("cpu") == {}
    monkeypatch.delenv("XLA_FLAGS")
    assert devices.get_inference_compiler_options("gpu") == {}
    program = jax.jit(lambda x: 2 * x, compiler_options=devices.get_inference_compiler_options("cpu"))
    assert program(3) == 6
