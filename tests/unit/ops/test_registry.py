"""Registration of operations, and dispatch to their implementations."""

import jax
import pytest

from stenet_jax.ops import registry


@pytest.fixture
def scale(monkeypatch):
    """An operation that doubles its input, registered as "scale" for one test."""
    monkeypatch.setattr(registry, "_references", dict(registry._references))

    @registry.register_op("scale")
    def multiply_by_two(x):
        return 2 * x

    return multiply_by_two


def multiply_by_three(x):
    return 3 * x


def test_unknown_operation_name_raises():
    with pytest.raises(LookupError, match=r"'lineer'.*linear"):
        registry.get_reference("lineer")
    with pytest.raises(LookupError, match="'lineer'"):
        registry.make_implementations(lineer=multiply_by_three)


def test_implementation_is_dispatched_by_registered_name(scale):
    with registry.use_implementations(*registry.make_implementations(scale=multiply_by_three)):
        assert scale(1) == 3
    assert scale(1) == 2


def test_function_name_does_not_affect_dispatch(scale):
    def multiply_by_two(x):
        raise AssertionError("the implementation of another operation was called")

    assert multiply_by_two.__name__ == scale.__name__
    with registry.use_implementations(*registry.make_implementations(gelu=multiply_by_two)):
        assert scale(1) == 2


def test_jitted_function_is_traced_again_under_other_implementations(scale):
    jitted_scale = jax.jit(scale)
    assert jitted_scale(1) == 2
    with registry.use_implementations(*registry.make_implementations(scale=multiply_by_three)):
        assert jitted_scale(1) == 3


def test_registering_name_twice_raises_and_keeps_first_reference(scale):
    with pytest.raises(ValueError, match="'scale' is already registered"):
        registry.register_op("scale")(multiply_by_three)
    assert registry.get_reference("scale")(1) == 2
