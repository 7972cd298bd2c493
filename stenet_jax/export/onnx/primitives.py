"""Translates JAX primitives to ONNX operators. A rule takes the graph, the jaxpr equation and its operands."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend import core

from stenet_jax.errors import InputError
from stenet_jax.export.onnx.graph import Graph, Tensor, get_element_type

Equation = Any  # A `core.JaxprEqn`, whose operands' abstract values are typed without a shape or a dtype.
Rule = Callable[..., Tensor | list[Tensor]]

TO_NCHW = (0, 3, 1, 2)
TO_NHWC = (0, 2, 3, 1)
END_OF_AXIS = 2**62  # Slice clamps its end index, so this also works for an axis of symbolic size.

ELEMENTWISE_OPERATORS = {
    "abs": "Abs", "add": "Add", "and": "And", "copy": "Identity", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual", "gt": "Greater",
    "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "max": "Max", "min": "Min", "mul": "Mul",
    "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow", "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt",
    "stop_gradient": "Identity", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip
REDUCTION_OPERATORS = {
    "reduce_and": "ReduceMin",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_sum": "ReduceSum",
}
CALL_PRIMITIVES = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def translate_jaxpr(graph: Graph, closed_jaxpr: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Adds `closed_jaxpr`, applied to `arguments`, to `graph`, and returns its outputs."""
    jaxpr = closed_jaxpr.jaxpr
    constants = [graph.add_constant(value) for value in closed_jaxpr.consts]
    tensor_by_variable = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def get_tensor(atom: Any) -> Tensor:
        is_literal: bool = isinstance(atom, core.Literal)
        return graph.add_constant(atom.val, atom.aval.dtype) if is_literal else tensor_by_variable[atom]

    for eqn in jaxpr.eqns:
        result = _translate_equation(graph, eqn, [get_tensor(atom) for atom in eqn.invars])
        outputs = result if isinstance(result, list) else [result]
        tensor_by_variable.update(zip(eqn.outvars, outputs, strict=True))
    return [get_tensor(atom) for atom in jaxpr.outvars]


def _translate_equation(graph: Graph, eqn: Equation, operands: list[Tensor]) -> Tensor | list[Tensor]:
    name = eqn.primitive.name
    if name in CALL_PRIMITIVES:
        return translate_jaxpr(graph, eqn.params.get("call_jaxpr") or eqn.params["jaxpr"], operands)
    if name in BROADCASTING_RULES:
        return BROADCASTING_RULES[name](graph, eqn, *operands)
    _check_supported(eqn, name in FULL_SHAPE_RULES)
    expanded = [graph.expand(x, atom.aval.shape) for x, atom in zip(operands, eqn.invars, strict=True)]
    return FULL_SHAPE_RULES[name](graph, eqn, *expanded)


def _check_supported(eqn: Equation, is_supported: bool) -> None:
    if not is_supported:
        raise InputError(f"this model's use of jax.lax.{eqn.primitive.name} has no ONNX form: export it as .jax")


def _get_output_shape(eqn: Equation) -> tuple[Any, ...]:
    return eqn.outvars[0].aval.shape


def _permute_output_shape(eqn: Equation, permutation: Sequence[int]) -> list[Any]:
    return [_get_output_shape(eqn)[axis] for axis in permutation]


def _get_remaining_axes(rank: int, *excluded_groups: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in group for group in excluded_groups)]


def _convert_padding(padding: Sequence[tuple[int, int]]) -> list[int]:
    """Returns JAX's (before, after) pairs in ONNX's order: all values before, then all values after."""
    return np.transpose(padding).ravel().tolist()


def _translate_elementwise(graph: Graph, eqn: Equation, *operands: Tensor, operator: str) -> Tensor:
    return graph.add_elementwise(operator, *operands)


def _translate_broadcast(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    size_by_axis = dict(zip(eqn.params["broadcast_dimensions"], x.shape, strict=False))
    rank = len(_get_output_shape(eqn))
    return graph.reshape(x, [size_by_axis.get(axis, 1) for axis in range(rank)])


def _translate_integer_pow(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    return graph.add_elementwise("Pow", x, graph.add_constant(eqn.params["y"], np.float32))


def _translate_iota(graph: Graph, eqn: Equation) -> Tensor:
    shape = [size if axis == eqn.params["dimension"] else 1 for axis, size in enumerate(_get_output_shape(eqn))]
    _check_supported(eqn, all(isinstance(size, int) for size in shape))
    return graph.add_constant(np.arange(math.prod(shape)).reshape(shape), eqn.params["dtype"])


def _translate_select(graph: Graph, eqn: Equation, condition: Tensor, *cases: Tensor) -> Tensor:
    _check_supported(eqn, eqn.invars[0].aval.dtype == bool)
    if eqn.outvars[0].aval.dtype != bool:
        return graph.add_elementwise("Where", condition, *reversed(cases))
    # ONNX Runtime's Where does not support boolean values.
    if_false = graph.add_elementwise("And", graph.add_elementwise("Not", condition), cases[0])
    if_true = graph.add_elementwise("And", condition, cases[1])
    return graph.add_elementwise("Or", if_true, if_false)


def _translate_asinh(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    """Computes sign(x) log(|x| + sqrt(x² + 1)), because ONNX Runtime's CUDA provider has no Asinh."""
    square = graph.add_elementwise("Mul", x, x)
    radicand = graph.add_elementwise("Add", square, graph.add_constant(1, np.float32))
    root = graph.add_elementwise("Sqrt", radicand)
    absolute = graph.add_elementwise("Abs", x)
    magnitude = graph.add_elementwise("Log", graph.add_elementwise("Add", absolute, root))
    return graph.add_elementwise("Mul", graph.add_elementwise("Sign", x), magnitude)


def _translate_reduction(graph: Graph, eqn: Equation, x: Tensor, *, operator: str) -> Tensor:
    is_boolean = eqn.invars[0].aval.dtype == bool
    axes = graph.add_integers(eqn.params["axes"])
    if is_boolean:
        x = graph.cast(x, np.int32)
    y = graph.add_node(operator, _get_output_shape(eqn), x, axes, keepdims=0, noop_with_empty_axes=1)
    return graph.cast(y, bool) if is_boolean else y


def _translate_ffi_call(graph: Graph, eqn: Equation, *operands: Tensor) -> Tensor:
    """Adds an operator that the module `fused` recorded."""
    attributes = dict(eqn.params["attributes"])
    return graph.add_node(eqn.params["target_name"], _get_output_shape(eqn), *operands, **attributes)


def _translate_reshape(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    return graph.reshape(graph.transpose(x, eqn.params["dimensions"] or ()), _get_output_shape(eqn))


def _translate_tile(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    return graph.add_node("Tile", _get_output_shape(eqn), x, graph.add_integers(eqn.params["reps"]))


def _translate_slice(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    rank = len(x.shape)
    starts = eqn.params["start_indices"]
    limits = eqn.params["limit_indices"]
    ends = [END_OF_AXIS if limit == size else limit for limit, size in zip(limits, x.shape, strict=True)]
    steps = eqn.params["strides"] or [1] * rank
    arguments = [graph.add_integers(values) for values in (starts, ends, range(rank), steps)]
    return graph.add_node("Slice", _get_output_shape(eqn), x, *arguments)


def _translate_pad(graph: Graph, eqn: Equation, x: Tensor, fill_value: Tensor) -> Tensor:
    before, after, interior = zip(*eqn.params["padding_config"], strict=True)
    _check_supported(eqn, not any(interior))
    pads = before + after
    if not any(pads):
        return x
    return graph.add_node("Pad", _get_output_shape(eqn), x, graph.add_integers(pads), fill_value)


def _translate_concatenate(graph: Graph, eqn: Equation, *operands: Tensor) -> Tensor:
    return graph.add_node("Concat", _get_output_shape(eqn), *operands, axis=eqn.params["dimension"])


def _translate_stack(graph: Graph, eqn: Equation, *operands: Tensor) -> Tensor:
    axis = eqn.params["axis"]
    unsqueezed = [graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in operands]
    return graph.add_node("Concat", _get_output_shape(eqn), *unsqueezed, axis=axis)


def _translate_split(graph: Graph, eqn: Equation, x: Tensor) -> list[Tensor]:
    shapes = [variable.aval.shape for variable in eqn.outvars]
    sizes = graph.add_integers(eqn.params["sizes"])
    return graph.add_multi_output_node("Split", shapes, x, sizes, axis=eqn.params["axis"])


def _translate_dot_general(graph: Graph, eqn: Equation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Uses a batched MatMul, for which runtimes have fast kernels."""
    (lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch) = eqn.params["dimension_numbers"]

    def to_matrices(
        x: Tensor, batch_axes: Sequence[int], row_axes: Sequence[int], column_axes: Sequence[int]
    ) -> Tensor:
        batch_shape = [x.shape[axis] for axis in batch_axes]
        row_count = math.prod(x.shape[axis] for axis in row_axes)
        column_count = math.prod(x.shape[axis] for axis in column_axes)
        transposed = graph.transpose(x, [*batch_axes, *row_axes, *column_axes])
        return graph.reshape(transposed, [*batch_shape, row_count, column_count])

    lhs_free = _get_remaining_axes(len(lhs.shape), lhs_batch, lhs_contracting)
    rhs_free = _get_remaining_axes(len(rhs.shape), rhs_batch, rhs_contracting)
    lhs = to_matrices(lhs, lhs_batch, row_axes=lhs_free, column_axes=lhs_contracting)
    rhs = to_matrices(rhs, rhs_batch, row_axes=rhs_contracting, column_axes=rhs_free)
    y = graph.add_node("MatMul", (*lhs.shape[:-1], rhs.shape[-1]), lhs, rhs)
    return graph.reshape(y, _get_output_shape(eqn))


def _translate_convolution(graph: Graph, eqn: Equation, x: Tensor, kernel: Tensor) -> Tensor:
    params = eqn.params
    input_permutation, kernel_permutation, output_permutation = params["dimension_numbers"]
    _check_supported(eqn, set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1)
    y = graph.add_node(
        "Conv",
        _permute_output_shape(eqn, output_permutation),
        graph.transpose(x, input_permutation),
        graph.transpose(kernel, kernel_permutation),
        strides=params["window_strides"],
        pads=_convert_padding(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(output_permutation).tolist())


def _translate_reduce_window(graph: Graph, eqn: Equation, x: Tensor) -> Tensor:
    """Translates max pooling or sum pooling over the spatial axes of an NHWC tensor."""
    window = eqn.params["window_dimensions"]
    strides = eqn.params["window_strides"]
    _check_supported(eqn, len(window) == 4)
    _check_supported(eqn, window[0] == window[3] == strides[0] == strides[3] == 1)
    _check_supported(eqn, set(eqn.params["base_dilation"]) == {1})
    attributes = {
        "kernel_shape": window[1:3],
        "strides": strides[1:3],
        "pads": _convert_padding(eqn.params["padding"][1:3]),
        "dilations": eqn.params["window_dilation"][1:3],
    }
    shape = _permute_output_shape(eqn, TO_NCHW)
    x = graph.transpose(x, TO_NCHW)
    if eqn.primitive.name == "reduce_window_max":
        y = graph.add_node("MaxPool", shape, x, **attributes)
    else:
        means = graph.add_node("AveragePool", shape, x, count_include_pad=1, **attributes)
        y = graph.add_elementwise("Mul", means, graph.add_constant(math.prod(window), np.float32))
    return graph.transpose(y, TO_NHWC)


def _translate_gather(graph: Graph, eqn: Equation, x: Tensor, indices: Tensor) -> Tensor:
    dims = eqn.params["dimension_numbers"]
    slice_sizes = eqn.params["slice_sizes"]
    indices = graph.cast(indices, np.int64)
    if len(indices.shape) == 1:  # JAX traces a slice as such a gather if the batch size is symbolic.
        lengths = graph.add_integers([slice_sizes[axis] for axis in dims.start_index_map])
        ends = graph.add_elementwise("Add", indices, lengths)
        y = graph.add_node("Slice", slice_sizes, x, indices, ends, graph.add_integers(dims.start_index_map))
        return graph.reshape(y, _get_output_shape(eqn))

    unindexed_axes = _get_remaining_axes(len(slice_sizes), dims.operand_batching_dims, dims.start_index_map)
    _check_supported(eqn, set(dims.collapsed_slice_dims) == set(dims.start_index_map))
    _check_supported(eqn, all(slice_sizes[axis] == x.shape[axis] for axis in unindexed_axes))
    # The output axes that correspond to the axes of `indices`.
    index_axes = _get_remaining_axes(len(_get_output_shape(eqn)), dims.offset_dims)
    if not dims.operand_batching_dims and len(dims.start_index_map) == 1:
        (axis,) = dims.start_index_map
        permutation = [*dims.offset_dims[:axis], *index_axes, *dims.offset_dims[axis:]]
        indices = graph.reshape(indices, indices.shape[:-1])
        y = graph.add_node("Gather", _permute_output_shape(eqn, permutation), x, indices, axis=int(axis))
    else:
        batch_axes = dims.start_indices_batching_dims
        batch_first_axes = [*batch_axes, *_get_remaining_axes(len(index_axes), batch_axes)]
        permutation = [*(index_axes[axis] for axis in batch_first_axes), *dims.offset_dims]
        x = graph.transpose(x, [*dims.operand_batching_dims, *dims.start_index_map, *unindexed_axes])
        indices = graph.transpose(indices, [*batch_first_axes, len(index_axes)])
        # ONNX Runtime's CUDA provider has no GatherND for int32.
        is_int32 = get_element_type(eqn.outvars[0].aval.dtype) == np.int32
        if is_int32:
            x = graph.cast(x, np.int64)
        shape = _permute_output_shape(eqn, permutation)
        y = graph.add_node("GatherND", shape, x, indices, batch_dims=len(dims.operand_batching_dims))
        if is_int32:
            y = graph.cast(y, np.int32)
    return graph.transpose(y, np.argsort(permutation).tolist())


def _translate_scatter_add(graph: Graph, eqn: Equation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Supports only the addition of whole rows to an operand of shape [batch, pixels, channels]."""
    dims = eqn.params["dimension_numbers"]
    _check_supported(
        eqn,
        len(x.shape) == 3
        and dims.operand_batching_dims == (0,)
        and dims.scatter_dims_to_operand_dims == (1,)
        and dims.scatter_indices_batching_dims == (0,)
        and dims.update_window_dims == (len(updates.shape) - 1,),
    )
    batch_size, _, channels = x.shape
    row_count = math.prod(updates.shape[1:-1])
    indices = graph.reshape(indices, (batch_size, row_count, 1))
    indices = graph.expand(indices, (batch_size, row_count, channels))
    updates = graph.reshape(updates, (batch_size, row_count, channels))
    return graph.add_node("ScatterElements", x.shape, x, indices, updates, axis=1, reduction="add")


def _translate_top_k(graph: Graph, eqn: Equation, x: Tensor) -> list[Tensor]:
    shape = _get_output_shape(eqn)
    k = graph.add_integers([eqn.params["k"]])
    values, indices = graph.add_multi_output_node("TopK", [shape, shape], x, k, axis=eqn.params["axis"])
    return [values, graph.cast(indices, np.int32)]


# Rules whose operands may still have size 1 on a broadcast axis.
BROADCASTING_RULES: dict[str, Rule] = {
    **{
        name: functools.partial(_translate_elementwise, operator=operator)
        for name, operator in ELEMENTWISE_OPERATORS.items()
    },
    "asinh": _translate_asinh,
    "broadcast_in_dim": _translate_broadcast,
    "convert_element_type": lambda graph, eqn, x: graph.cast(x, eqn.params["new_dtype"]),
    "integer_pow": _translate_integer_pow,
    "iota": _translate_iota,
    "ne": lambda graph, eqn, a, b: graph.add_elementwise("Not", graph.add_elementwise("Equal", a, b)),
    "optimization_barrier": lambda graph, eqn, *operands: list(operands),
    "rem": lambda graph, eqn, a, b: graph.add_elementwise("Mod", a, b, fmod=1),
    "rsqrt": lambda graph, eqn, x: graph.add_elementwise("Reciprocal", graph.add_elementwise("Sqrt", x)),
    "select_n": _translate_select,
    "square": lambda graph, eqn, x: graph.add_elementwise("Mul", x, x),
}
# Rules whose operands are first expanded to their shapes in the jaxpr.
FULL_SHAPE_RULES: dict[str, Rule] = {
    **{
        name: functools.partial(_translate_reduction, operator=operator)
        for name, operator in REDUCTION_OPERATORS.items()
    },
    "concatenate": _translate_concatenate,
    "conv_general_dilated": _translate_convolution,
    "dot_general": _translate_dot_general,
    "ffi_call": _translate_ffi_call,
    "gather": _translate_gather,
    "pad": _translate_pad,
    "reduce_window_max": _translate_reduce_window,
    "reduce_window_sum": _translate_reduce_window,
    "reshape": _translate_reshape,
    "scatter-add": _translate_scatter_add,
    "slice": _translate_slice,
    "split": _translate_split,
    "squeeze": lambda graph, eqn, x: graph.reshape(x, _get_output_shape(eqn)),
    "stack": _translate_stack,
    "tile": _translate_tile,
    "top_k": _translate_top_k,
    "transpose": lambda graph, eqn, x: graph.transpose(x, eqn.params["permutation"]),
}
