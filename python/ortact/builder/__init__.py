"""`GraphBuilder`: our operators beside every standard one, checked as they are written."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
import onnxscript
from onnx_ir.passes import common as passes

from ortact import files, nodes, operators, portable, schemas
from ortact.builder import conventions, methods, standard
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
        self._weight_names = (f"weight_{number}" for number in itertools.count())
        self._literals: dict[Hashable, ir.Value] = {}
        super().__init__(self.graph)

    @property
    def graph(self) -> ir.Graph:
        """The graph being written: the main one, or the body inside `subgraph`."""
        return self._open_graphs[-1]

    def input(  # type: ignore[override]
        self,
        name: str,
        dtype: npt.DTypeLike | int,
        shape: Sequence[int | str | None] | ir.Shape,
    ) -> ir.Value:
        """A graph input. A dimension is a size, a name such as "N", or None."""
        self._check_unused(name)
        if isinstance(shape, str) or not np.iterable(shape) or not all(map(_is_dimension, shape)):
            raise OrtactError(
                f"input {name!r}: a shape is a list of sizes, names and None, not {shape!r}"
            )
        try:
            return super().input(name, standard.data_type(dtype), ir.Shape(shape))
        except (TypeError, ValueError) as error:
            raise OrtactError(f"input {name!r}: {error}") from None

    def weight(self, name: str, array: npt.ArrayLike) -> ir.Value:
        """A copy of `array` as a named initializer, to share between nodes or to train."""
        self._check_unused(name)
        try:
            return self.initializer(standard.tensor(array, name), qualify=False)
        except (TypeError, ValueError) as error:
            raise OrtactError(f"weight {name!r}: {error}") from None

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
        if model.functions:  # the builder does not follow shapes through a call
            for domain, _, _ in model.functions:
                model.opset_imports.setdefault(domain, 1)
            schemas.infer_shapes(model)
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
        if op_type == "Split" and not domain and options.get("outputs") == 1:
            options["outputs"] = standard.split_count(args, kwargs)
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
        if not name or not isinstance(name, str):
            raise OrtactError(f"a name must be a string that is not empty, not {name!r}")
        if self._is_used(name):
            raise OrtactError(f"an input or weight is already named {name!r}")

    def _is_used(self, name: str) -> bool:
        return name in self._graph.initializers or any(name == x.name for x in self._graph.inputs)

    def _input_to_ir_value(self, value: Any, like_type: ir.Value | None = None) -> ir.Value | None:
        if isinstance(value, ir.Value) and value.graph not in self._open_graphs:
            raise OrtactError(f"{value.name!r} is a value of another builder or subgraph")
        return super()._input_to_ir_value(value, like_type)

    def _promote_constant(self, value: Any, dtype: ir.DataType | None) -> ir.Value:
        array = standard.as_array(value, dtype)
        name = next(itertools.filterfalse(self._is_used, self._weight_names))
        if not standard.is_literal(value):
            return self.weight(name, array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = self.weight(name, array)
        return self._literals[key]

    def _cast_inputs(self, schema: Any, inputs: Sequence[Any]) -> Sequence[ir.Value | None]:
        return super()._cast_inputs(schema, standard.typed_inputs(schema, inputs))

    def _cast_attributes(self, schema: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        return standard.typed_attributes(schema, attributes)

    def _annotate_node(self, node: ir.Node) -> None:
        if self._scope_stack:  # or every node would carry three empty notes
            super()._annotate_node(node)

    def _infer_shapes(self, node: ir.Node) -> None:
        """onnxscript only notes a node that ONNX rejects; take it back and raise."""
        with _bodies_hidden(node):
            super()._infer_shapes(node)
        error = node.metadata_props.pop(_INFERENCE_ERROR, None)
        typed = all(value is None or value.type is not None for value in node.inputs)
        typed &= all(
            value.type is not None for body in _bodies(node) for value in body.as_graph().outputs
        )
        if typed and not node.domain and (error := error or standard.mistake(node)):
            self.graph.remove(node, safe=True)
            raise OrtactError(error)


for _activation in operators.ACTIVATIONS:
    _name = methods.method_name(_activation.__name__)
    setattr(GraphBuilder, _name, methods.forward(_activation))
    setattr(GraphBuilder, f"{_name}_grad", methods.activation_gradient(_activation))


def _bodies(node: ir.Node) -> list[ir.Attr]:
    return [a for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


@contextlib.contextmanager
def _bodies_hidden(node: ir.Node) -> Iterator[None]:
    """Show only the subgraphs' signatures: one node's inference cannot see the values they read."""
    bodies = _bodies(node)
    for body in bodies:
        inputs, outputs = (
            [ir.Value(name=f"{side}{i}", type=v.type, shape=v.shape) for i, v in enumerate(values)]
            for side, values in (("in", body.as_graph().inputs), ("out", body.as_graph().outputs))
        )
        signature = ir.Graph(inputs, outputs, nodes=[], name=body.name)
        node.attributes.add(ir.AttrGraph(body.name, signature))
    try:
        yield
    finally:
        for body in bodies:
            node.attributes.add(body)


def _is_dimension(dim: object) -> bool:
    if isinstance(dim, int | np.integer):
        return bool(dim >= 0)
    return dim is None or isinstance(dim, str | ir.SymbolicDim)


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
