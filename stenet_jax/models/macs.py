"""Counts multiply-accumulates (MACs) in a traced program, so that no module needs a cost formula."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from stenet_jax.models.network import Network, Variables, get_variable_shapes, make_abstract_inputs


class Origin(enum.IntEnum):
    """What a value depends on. A result has the largest origin among its operands."""

    CONSTANT = 0
    PARAMETER = 1
    INPUT = 2


@dataclasses.dataclass(frozen=True)
class MacCount:
    """The cost of a program. Matmuls with constants, such as those that resize images, are not counted.

    Attributes:
      macs: of features with parameters, in convolutions and linear layers.
      attention_macs: of features with features.
    """

    macs: int = 0
    attention_macs: int = 0

    def __add__(self, other: "MacCount") -> "MacCount":
        return MacCount(self.macs + other.macs, self.attention_macs + other.attention_macs)

    def __mul__(self, factor: int) -> "MacCount":
        return MacCount(self.macs * factor, self.attention_macs * factor)


def count_macs(function: Callable[..., Any], parameters: Any, *inputs: Any) -> MacCount:
    """Returns the cost of `function(parameters, *inputs)`. It is only traced, so the arguments may be abstract."""
    origins = [Origin.PARAMETER] * len(jax.tree.leaves(parameters)) + [Origin.INPUT] * len(jax.tree.leaves(inputs))
    cost, _ = _analyse_program(jax.make_jaxpr(function)(parameters, *inputs), origins)
    return cost


def count_parameters(variables: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables.get("params", {})))


def describe_cost(network: Network) -> dict[str, int]:
    """Returns the parameter count of `network`, and its MAC counts for one image."""
    variables = get_variable_shapes(network)
    cost = count_macs(network.apply, variables, *make_abstract_inputs(network))
    return {"params": count_parameters(variables)} | dataclasses.asdict(cost)


def _analyse_program(program: Any, input_origins: Sequence[Origin]) -> tuple[MacCount, list[Origin]]:
    """Returns the cost of a jaxpr, and the origins of its results."""
    jaxpr = getattr(program, "jaxpr", program)
    origin_by_variable = dict(zip(jaxpr.invars, input_origins, strict=True))

    def get_origin(variable: Any) -> Origin:
        if isinstance(variable, core.Literal):
            return Origin.CONSTANT
        return origin_by_variable.get(variable, Origin.CONSTANT)

    total_cost = MacCount()
    for equation in jaxpr.eqns:
        cost, result_origins = _analyse_equation(equation, [get_origin(variable) for variable in equation.invars])
        total_cost += cost
        origin_by_variable.update(zip(equation.outvars, result_origins, strict=True))
    return total_cost, [get_origin(variable) for variable in jaxpr.outvars]


def _analyse_equation(equation: Any, origins: list[Origin]) -> tuple[MacCount, list[Origin]]:
    """Returns the cost of a jaxpr equation whose operands have `origins`, and the origins of its results."""
    primitive_name = equation.primitive.name
    result_origins = [max(origins, default=Origin.CONSTANT)] * len(equation.outvars)
    if primitive_name in ("dot_general", "conv_general_dilated"):
        macs = _count_contraction_macs(equation)
        cost_by_origin = {
            Origin.CONSTANT: MacCount(),
            Origin.PARAMETER: MacCount(macs=macs),
            Origin.INPUT: MacCount(attention_macs=macs),
        }
        return cost_by_origin[min(origins)], result_origins
    if primitive_name == "cond":  # Only one branch runs, so the most expensive one is counted.
        costs = [_analyse_program(branch, origins[1:])[0] for branch in equation.params["branches"]]
        return max(costs, key=lambda cost: cost.macs + cost.attention_macs), result_origins
    if primitive_name == "scan":
        return _count_scan_macs(equation, origins), result_origins

    subprograms = list(core.jaxprs_in_params(equation.params))
    if primitive_name == "while":
        for program in subprograms:
            cost, _ = _analyse_program(program, [Origin.INPUT] * len(program.invars))
            if cost != MacCount():
                raise ValueError("cannot count the MACs of a while loop, whose iteration count is unknown: use scan")
        return MacCount(), result_origins

    is_call = (  # Such as jit, remat and custom derivatives.
        len(subprograms) == 1
        and len(subprograms[0].invars) == len(origins)
        and not primitive_name.startswith(("scatter", "reduce"))
    )
    if is_call:
        return _analyse_program(subprograms[0], origins)
    return MacCount(), result_origins


def _count_scan_macs(equation: Any, origins: list[Origin]) -> MacCount:
    """Returns the cost of a scan.

    A carry that starts as a constant may depend on the input after one iteration, so the origins of the carries are
    iterated to a fixed point.
    """
    body = equation.params["jaxpr"]

    def count_unsliced(outer_variables: Any, inner_avals: Any) -> int:
        return sum(outer.aval.ndim == inner.ndim for outer, inner in zip(outer_variables, inner_avals, strict=True))

    # The operands are constants, carries, then sliced arrays. The results are carries, then stacked arrays.
    carry_stop = count_unsliced(equation.invars, body.in_avals)
    carry_start = carry_stop - count_unsliced(equation.outvars, body.out_avals)
    while True:
        cost, result_origins = _analyse_program(body, origins)
        carry_origins = origins[carry_start:carry_stop]
        next_carry_origins = list(map(max, carry_origins, result_origins))
        if next_carry_origins == carry_origins:
            return cost * equation.params["length"]
        origins = [*origins[:carry_start], *next_carry_origins, *origins[carry_stop:]]


def _count_contraction_macs(equation: Any) -> int:
    """Returns the MAC count of a matmul or a convolution."""
    lhs_shape, rhs_shape = (variable.aval.shape for variable in equation.invars)
    dimension_numbers = equation.params["dimension_numbers"]
    output_size = math.prod(equation.outvars[0].aval.shape)
    if equation.primitive.name == "dot_general":
        (lhs_contracting_axes, _), _ = dimension_numbers
        return output_size * math.prod(lhs_shape[axis] for axis in lhs_contracting_axes)
    output_channel_count = rhs_shape[dimension_numbers.rhs_spec[0]]
    return output_size * math.prod(rhs_shape) // output_channel_count
