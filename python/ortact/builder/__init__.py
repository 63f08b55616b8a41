"""`GraphBuilder`: our operators beside every standard one, checked as they are written."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
import onnxscript
from onnx_ir.passes import common as passes

from ortact import files, nodes, operators, portable
from ortact.builder import conventions, methods
from ortact.builder.methods import Operand
from ortact.errors import OrtactError

_INFERENCE_ERROR = "pkg.onnxscript.shape_inference_error"


class GraphBuilder(onnxscript.GraphBuilder):
    """Writes a model node by node.

    `g.op.Conv(...)` adds a standard operator and `g.mish(...)` one of ours. Both take NumPy arrays
    as weights, know their result's `dtype` and `shape`, and raise `OrtactError` on a mistake.
    """

    def __init__(self, opset: int = portable.DEFAULT_OPSET, name: str = "main") -> None:
        oldest, newest = portable.bodies.OLDEST_OPSET, onnx.defs.onnx_opset_version()
        if opset not in range(oldest, newest + 1):
            raise OrtactError(f"the opset must be from {oldest} to {newest}, not {opset!r}")
        self._open_graphs = [ir.Graph([], [], nodes=[], opset_imports={"": opset}, name=name)]
        self._weight_numbers = itertools.count()
        super().__init__(self.graph)

    @property
    def graph(self) -> ir.Graph:
        """The graph being written: the main one, or the body inside `subgraph`."""
        return self._open_graphs[-1]

    def input(  # type: ignore[override]
        self,
        name: str,
        dtype: npt.DTypeLike | ir.DataType,
        shape: Sequence[int | str | None] | ir.Shape,
    ) -> ir.Value:
        """A graph input. A dimension is a size, a name such as "N", or None."""
        self._check_unused(name)
        if any(isinstance(dim, int) and dim < 0 for dim in shape):
            raise OrtactError(f"input {name!r}: write an unknown dimension as a name or None")
        try:
            if not isinstance(dtype, ir.DataType):
                dtype = ir.DataType.from_numpy(np.dtype(dtype))
            return super().input(name, dtype, ir.Shape(shape))
        except TypeError as error:
            raise OrtactError(f"input {name!r}: {error}") from None

    def weight(self, name: str, array: npt.ArrayLike) -> ir.Value:
        """A copy of `array` as a named initializer, to share between nodes or to train."""
        self._check_unused(name)
        return self.initializer(ir.Tensor(np.array(array, order="C"), name=name), qualify=False)

    def apply(self, operator: str, /, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Any of our operators by name, the fused ones too."""
        like = next((value for value in inputs if isinstance(value, ir.Value)), None)
        values: list[Any] = [self._input_to_ir_value(value, like) for value in inputs]
        node = nodes.make_node(operator, values, **attributes)
        node.name = self._generate_node_name(operator)
        node.outputs[0].name = self._adapt_outputs(1, operator)[0].name
        self._add_node(node)
        return node.outputs[0]

    maxout = methods.forward(operators.Maxout)
    maxout_grad = methods.gradient(operators.Maxout)

    if TYPE_CHECKING:  # for editors; at run time the loop below this class serves every activation
        mish = methods.forward(operators.Mish)
        soft_relu = methods.forward(operators.SoftRelu)
        softplus = methods.forward(operators.Softplus)
        leaky_relu = methods.forward(operators.LeakyRelu)
        hard_shrink = methods.forward(operators.HardShrink)
        relu = methods.forward(operators.Relu)
        relu6 = methods.forward(operators.Relu6)
        sigmoid = methods.forward(operators.Sigmoid)
        tanh = methods.forward(operators.Tanh)
        mish_grad = methods.activation_gradient(operators.Mish)
        soft_relu_grad = methods.activation_gradient(operators.SoftRelu)
        softplus_grad = methods.activation_gradient(operators.Softplus)
        leaky_relu_grad = methods.activation_gradient(operators.LeakyRelu)
        hard_shrink_grad = methods.activation_gradient(operators.HardShrink)
        relu_grad = methods.activation_gradient(operators.Relu)
        relu6_grad = methods.activation_gradient(operators.Relu6)
        sigmoid_grad = methods.activation_gradient(operators.Sigmoid)
        tanh_grad = methods.activation_gradient(operators.Tanh)

    def lrn(
        self,
        x: Operand,
        /,
        convention: conventions.Convention = "onnx",
        **parameters: Unpack[conventions.Parameters],
    ) -> ir.Value:
        """Local response normalisation, with the parameters and defaults of `convention`.

        - "onnx": size, alpha=1e-4, beta=0.75, bias=1, axis=1, before=(size-1)//2
        - "caffe": local_size=5, alpha=1, beta=0.75, k=1
        - "pytorch": size, alpha=1e-4, beta=0.75, k=1
        - "paddle" (its `lrn` operator): n=5, k=2, alpha=1e-4, beta=0.75, data_format="NCHW"
        - "tensorflow" (channels last): depth_radius=5, bias=1, alpha=1, beta=0.5
        """
        return self.apply("LRN", x, **conventions.lrn_attributes(convention, parameters))

    def lrn_grad(
        self,
        x: Operand,
        dy: Operand,
        /,
        convention: conventions.Convention = "onnx",
        **parameters: Unpack[conventions.Parameters],
    ) -> ir.Value:
        """The gradient of `lrn`, from its input and dY, with the same parameters."""
        return self.apply("LRNGrad", x, dy, **conventions.lrn_attributes(convention, parameters))

    def build(self, /, **outputs: ir.Value) -> onnx.ModelProto:
        """The portable model that computes `outputs`, by their names. The builder stays usable."""
        return ir.to_proto(self.build_ir(**outputs))

    def build_ir(self, /, **outputs: ir.Value) -> ir.Model:
        """`build` as an `onnx_ir.Model`, which copies no weights and may be larger than 2 GB."""
        if not outputs:
            raise OrtactError("name at least one output, as in build(y=value)")
        for name, value in outputs.items():
            self._check_unused(name)
            if not isinstance(value, ir.Value) or value.graph is not self.graph:
                raise OrtactError(f"output {name!r} is not a value of this builder")
        imports = [onnx.helper.make_opsetid("", self.graph.opset_imports[""])]
        self.graph.outputs.extend(outputs.values())
        try:
            model = files.load(
                ir.Model(
                    self.graph,
                    ir_version=onnx.helper.find_min_ir_version_for(imports),
                    producer_name=operators.DOMAIN,
                    functions=list(self.functions.values()),
                )
            )
        finally:
            self.graph.outputs.clear()
        _name_outputs(model.graph, list(outputs))
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
        portable.attach(model)
        return model

    def subgraph(
        self, trace_function: Callable[..., Any], inputs: Any, outputs: Any, **options: Any
    ) -> ir.Graph:
        """A body for If, Loop or Scan. Inside `trace_function` this builder writes to that body."""

        def redirected(op: Any, *arguments: Any) -> Any:
            self._open_graphs.append(op.builder.graph)
            try:
                return trace_function(self.op, *arguments)
            finally:
                self._open_graphs.pop()

        return super().subgraph(redirected, inputs, outputs, **options)

    def call_op(
        self,
        op_type: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        /,
        *more: Any,
        **options: Any,
    ) -> Any:
        domain, version = options.get("domain", ""), options.get("version")
        if domain == operators.DOMAIN:
            return self.apply(op_type, *args, **kwargs)
        if domain:
            self._graph.opset_imports.setdefault(domain, version or 1)
        elif version and not onnx.defs.has(op_type, version, ""):
            raise OrtactError(f"opset {version} has no operator {op_type!r}")
        try:
            return super().call_op(op_type, args, kwargs, *more, **options)
        except (TypeError, ValueError) as error:
            raise OrtactError(f"{op_type}: {_first_line(error)}") from None

    def _check_unused(self, name: str) -> None:
        if name in self.graph.initializers or any(name == x.name for x in self.graph.inputs):
            raise OrtactError(f"an input or weight is already named {name!r}")

    def _promote_constant(self, value: Any, dtype: ir.DataType | None) -> ir.Value:
        if isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
            if dtype is not None and dtype.is_floating_point():
                array = array.astype(dtype.numpy(), copy=False)
            return self.weight(f"weight_{next(self._weight_numbers)}", array)
        return super()._promote_constant(value, dtype)

    def _cast_attributes(self, schema: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """Give attributes the schema's types, so that `alpha=1` is a float."""
        result = dict(attributes or {})
        for name in result.keys() & (schema.attributes if schema else ()):
            kind = ir.AttributeType(int(schema.attributes[name].type))
            if kind in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
                result[name] = np.asarray(result[name], float).tolist()
        return result

    def _infer_shapes(self, node: ir.Node) -> None:
        """onnxscript only notes a node that ONNX rejects; take it back and raise."""
        super()._infer_shapes(node)
        error = node.metadata_props.pop(_INFERENCE_ERROR, None)
        typed = all(value is None or value.type is not None for value in node.inputs)
        # One node's inference cannot see the outer values that its subgraphs read.
        nested = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if error and typed and not nested and not node.domain:
            self.graph.remove(node, safe=True)
            raise OrtactError(error)


for _activation in operators.ACTIVATIONS:
    _name = methods.method_name(_activation.__name__)
    setattr(GraphBuilder, _name, methods.forward(_activation))
    setattr(GraphBuilder, f"{_name}_grad", methods.activation_gradient(_activation))


def _name_outputs(graph: ir.Graph, names: list[str]) -> None:
    for index, name in enumerate(names):
        value = graph.outputs[index]
        if value.producer() is None or value in graph.outputs[:index]:  # it has a name to keep
            copy = ir.Value(type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[copy]))
            graph.outputs[index] = copy
        graph.outputs[index].name = name


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
