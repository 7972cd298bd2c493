"""Builds an ONNX graph whose tensors have JAX's shapes, with a symbolic batch size."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.export import is_symbolic_dim
from onnx import helper, numpy_helper

OPSET_VERSION = 20  # The first version with Gelu.
Shape = Sequence[Any]


class Tensor(NamedTuple):
    """A value in the graph. An axis that JAX has broadcast may have size 1: most operators broadcast implicitly."""

    name: str
    shape: tuple[Any, ...]


def get_element_type(dtype: Any) -> np.dtype:
    """Returns `dtype`, but int32 for narrower integers, which few of ONNX Runtime's operators support."""
    dtype = np.dtype(dtype)
    is_narrow_integer = dtype.kind in "iu" and dtype.itemsize < 4
    return np.dtype(np.int32) if is_narrow_integer else dtype


class Graph:
    """A graph under construction. `batch` is the symbolic batch size."""

    def __init__(self) -> None:
        (self.batch,) = jax.export.symbolic_shape("batch")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def add_input(self, name: str, spec: jax.ShapeDtypeStruct) -> Tensor:
        self._inputs.append(_make_value_info(name, spec.shape))
        return Tensor(name, spec.shape)

    def add_constant(self, value: Any, dtype: Any = None) -> Tensor:
        """Adds a constant, named by its content so that equal constants are stored once."""
        array = np.asarray(value, get_element_type(dtype or np.asarray(value).dtype))
        header = repr((array.shape, array.dtype)).encode()
        name = hashlib.sha256(header + array.tobytes()).hexdigest()[:16]
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(array, name)
        return Tensor(name, array.shape)

    def add_integers(self, values: Shape) -> Tensor:
        """Adds an int64 vector, such as a shape. Multiples of the batch size are computed at run time."""
        static_values = self.add_constant([0 if is_symbolic_dim(value) else value for value in values], np.int64)
        if not any(map(is_symbolic_dim, values)):
            return static_values
        factors = [value // self.batch if is_symbolic_dim(value) else 0 for value in values]
        batch_factors = self.add_constant(factors, np.int64)
        batch_size = self.add_node("Shape", (1,), Tensor(self._inputs[0].name, ()), end=1)
        dynamic_values = self.add_node("Mul", static_values.shape, batch_factors, batch_size)
        return self.add_node("Add", static_values.shape, dynamic_values, static_values)

    def add_node(self, operator: str, output_shape: Shape, *inputs: Tensor, **attributes: Any) -> Tensor:
        (output,) = self.add_multi_output_node(operator, [output_shape], *inputs, **attributes)
        return output

    def add_multi_output_node(
        self, operator: str, output_shapes: Sequence[Shape], *inputs: Tensor, **attributes: Any
    ) -> list[Tensor]:
        prefix = f"{operator}{len(self._nodes)}"
        outputs = [Tensor(f"{prefix}_{index}", tuple(shape)) for index, shape in enumerate(output_shapes)]
        input_names = [tensor.name for tensor in inputs]
        output_names = [tensor.name for tensor in outputs]
        self._nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return outputs

    def add_elementwise(self, operator: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        """Adds a node whose output has the broadcast shape of `inputs`, which are scalars or have equal rank."""
        sizes_by_axis = zip(*(tensor.shape for tensor in inputs if tensor.shape), strict=True)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in sizes_by_axis]
        return self.add_node(operator, shape, *inputs, **attributes)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return self.add_elementwise("Cast", x, to=helper.np_dtype_to_tensor_dtype(get_element_type(dtype)))

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == tuple(shape):
            return x
        repeats = [1 if x.shape and x.shape[axis] == size else size for axis, size in enumerate(shape)]
        return self.add_node("Expand", shape, x, self.add_integers(repeats))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == tuple(shape):
            return x
        static_shape = [-1 if is_symbolic_dim(size) else size for size in shape]
        return self.add_node("Reshape", shape, x, self.add_integers(static_shape))

    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        permutation = list(map(int, permutation))
        if permutation == sorted(permutation):
            return x
        return self.add_node("Transpose", [x.shape[axis] for axis in permutation], x, perm=permutation)

    def build_model(self, output_name: str, output: Tensor) -> onnx.ModelProto:
        """Returns the model, without the nodes and constants that `output` does not depend on."""
        output_node = helper.make_node("Identity", [output.name], [output_name])
        live_nodes = []
        live_names = {output_name}
        for node in reversed([*self._nodes, output_node]):
            if live_names.intersection(node.output):
                live_nodes.append(node)
                live_names.update(node.input)
        graph = helper.make_graph(
            nodes=live_nodes[::-1],
            name="stenet",
            inputs=self._inputs,
            outputs=[_make_value_info(output_name, output.shape)],
            initializer=[constant for name, constant in self._constants.items() if name in live_names],
        )
        opset = helper.make_opsetid("", OPSET_VERSION)
        return helper.make_model_gen_version(graph, opset_imports=[opset], producer_name="stenet-jax")


def _make_value_info(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape[1:]])
