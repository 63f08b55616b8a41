"""Seeded graphs of spellings and near misses, whose values are shared and shaped at random."""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Tensor(NamedTuple):
    name: str
    shape: tuple


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(9, 11, 12, 13, 15, 18, 21, 23)
        self.nodes, self.initializers, self.inputs, self.feeds = [], [], [], {}
        self.count, self.floats = 0, []
        self.dynamic = self.pick((), (0,), (0, 2, 3, 4))
        rank = self.pick(2, 3, 4, 4, 4, 4, 5)
        shape = (
            self.pick(1, 2, 3),
            self.pick(3, 4, 6, 16, 32),
            *(self.pick(1, 4, 6) for _ in "hwd"),
        )
        self.pool = [self.input("x", shape[:rank])]
        for _ in range(self.random.randint(2, 7)):
            x = self.pool[-1] if self.chance(0.8) else self.pick(*self.pool)
            self.pool.append(self.pick(*_STEPS)(self, x) or x)
        extra = [name for name in self.floats if self.chance(0.04)]
        last = self.op("Identity", self.pool[-1].name) if self.pool[-1].name == "x" else None
        names = dict.fromkeys([last or self.pool[-1].name, *extra])
        outputs = [helper.make_tensor_value_info(name, 1, None) for name in names]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        if self.chance(0.5):
            self.model.graph.value_info.extend(
                onnx.shape_inference.infer_shapes(self.model).graph.value_info
            )

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def usually(self, value, *others):
        return value if self.chance(0.9) else self.pick(*others)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def input(self, name, shape):
        dims = [
            self.usually(f"{name}{axis}", None) if axis in self.dynamic else dim
            for axis, dim in enumerate(shape)
        ]
        self.inputs.append(helper.make_tensor_value_info(name, 1, dims))
        self.feeds[name] = 2 * self.numbers.standard_normal(shape, np.float32)
        return Tensor(name, tuple(shape))

    def op(self, op_type, *inputs, outputs=1, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        if op_type in ("Add", "Mul", "Max", "Sum", "Or"):
            self.random.shuffle(inputs)
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        if op_type in ("Add", "Mul", "Conv", "Gemm", "Tanh", "Softplus", "Relu", "Split", "Pad"):
            self.floats += names
        if op_type != "Identity" and outputs == 1 and self.chance(0.03):
            return self.op("Identity", names[0])
        return names[0] if outputs == 1 else names

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = self.name()
        tensor = numpy_helper.from_array(array, name)
        if self.chance(0.3):
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
            return name
        self.initializers.append(tensor)
        if array.dtype.kind == "f" and self.chance(0.04):  # a default, which the feeds override
            self.inputs.append(helper.make_tensor_value_info(name, 1, array.shape))
            self.feeds[name] = np.asarray(array + np.float32(2))
        return name

    def listed(self, op_type, x, since, outputs=1, attributes=None, **lists):
        """A node whose lists are attributes before the opset `since`, and inputs from then on."""
        attributes = attributes or {}
        if self.opset < since:
            return self.op(op_type, x, outputs=outputs, **lists, **attributes)
        return self.op(op_type, x, *lists.values(), outputs=outputs, **attributes)

    def weights(self, *shape):
        return self.numbers.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))

    def reshape(self, x, name, dims):
        """`dims` holds sizes, and 1-tuples that name an axis of `x`."""
        static = [x.shape[dim[0]] if isinstance(dim, tuple) else dim for dim in dims]
        if self.chance(0.4):
            static[self.pick(0, self.random.randrange(len(static)))] = -1
            return self.op("Reshape", name, static)
        shape = self.op("Shape", x.name)
        parts = [
            self.op("Gather", shape, list(dim)) if isinstance(dim, tuple) else [dim] for dim in dims
        ]
        return self.op("Reshape", name, self.op("Concat", *parts, axis=0))

    def softplus(self, x):
        if self.chance(0.5):
            result = self.op("Softplus", x)
        else:
            one = self.usually(1.0, 1.001, 2.0, [[1.0]])
            result = self.op("Log", self.op("Add", self.op("Exp", x), one))
        if self.chance(0.3):
            limit = self.pick(20.0, 20.0, 1.0, -1.0)
            above = self.op(self.usually("Greater", "Less"), x, limit)
            result = self.op("Where", above, x, result)
        return result

    def twin(self, x):
        """Usually x, and else another tensor of its shape."""
        return self.usually(x, self.alike(x)).name

    def alike(self, x):
        return self.pick(x, *(other for other in self.pool if other.shape == x.shape))


def _mish(g, x):
    gate = g.op(g.usually("Tanh", "Sigmoid"), g.softplus(g.twin(x)))
    if g.opset >= 18 and g.chance(0.3):
        return x._replace(name=g.op("Mish", x.name))
    return x._replace(name=g.op(g.usually("Mul", "Add"), x.name, gate))


def _softplus(g, x):
    beta = g.pick(1.0, 2.0, 0.5, -1.5)
    result = g.softplus(g.op("Mul", x.name, beta))
    if g.chance(0.5):
        return x._replace(name=g.op("Div", result, g.usually(beta, 3.0)))
    return x._replace(name=g.op("Mul", result, g.usually(1 / beta, beta)))


def _clip(g, name, low, high):
    if g.chance(0.3):
        return g.op("Min", g.op("Max", name, low), high)
    return g.listed("Clip", name, 11, min=low, max=high)


def _soft_relu(g, x):
    high = g.pick(1.0, 4.0, 40.0)
    return x._replace(name=g.softplus(_clip(g, x.name, g.usually(-high, -2.0, 0.0), high)))


def _hard_shrink(g, x):
    limit = g.pick(0.5, 0.0, 1.25, -0.5)
    if g.chance(0.2):
        return x._replace(name=g.op("Shrink", x.name, lambd=limit, bias=g.usually(0.0, 0.5)))
    greater = g.usually("Greater", "Less", *["GreaterOrEqual"] * (g.opset >= 12))
    if g.chance(0.5):
        kept = g.op(greater, g.op("Abs", g.twin(x)), limit)
    else:
        below = g.op("Less", g.twin(x), g.usually(-limit, limit, -2.0))
        kept = g.op(g.usually("Or", "And"), g.op(greater, x.name, limit), below)
    if g.chance(0.3):
        return x._replace(name=g.op("Mul", x.name, g.op("Cast", kept, to=1)))
    branches = [x.name, g.usually(0.0, 0.1, np.zeros(x.shape))]
    if g.chance(0.3):
        kept, branches = g.op("Not", kept), branches[:: g.usually(-1, 1)]
    return x._replace(name=g.op("Where", kept, *branches))


def _cheap(g, x):
    name = g.pick("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip")
    result = _clip(g, x.name, 0.0, g.usually(6.0, 1.0)) if name == "Clip" else g.op(name, x.name)
    return x._replace(name=result)


def _lrn(g, x):
    rank, size = len(x.shape), g.pick(1, 2, 3, 4, 5)
    if rank == 4 and size % 2 and g.chance(0.4):
        return x._replace(name=g.op("LRN", x.name, size=size, alpha=0.3, bias=g.pick(1.0, 2.0)))
    if rank > 4:
        return None
    squares = g.op("Mul", x.name, g.twin(x)) if g.chance(0.5) else g.op("Pow", x.name, 2.0)
    axes = [(axis,) for axis in range(rank)]
    if g.chance(0.5):
        squares = g.listed("Unsqueeze", squares, 13, axes=[1])
    else:
        squares = g.reshape(x, squares, [axes[0], 1, *g.usually(axes[1:], axes[:0:-1])])
    along = g.usually(0, *range(rank - 1))
    kernel, pads = [1] * (rank - 1), [0] * 2 * (rank - 1)
    before = g.random.randrange(size)
    kernel[along], pads[along], pads[along + rank - 1] = size, before, size - 1 - before
    if g.chance(0.3):
        pool = {"pads": pads, "count_include_pad": g.usually(1, 0)}
    else:
        pads, pool = [0, 0, *pads[: rank - 1], 0, 0, *pads[rank - 1 :]], {}
        mode = {"mode": g.usually("constant", "edge")}
        squares = g.listed("Pad", squares, 11, 1, mode, pads=pads, value=g.usually(0.0, 1.0))
    mean = g.op("AveragePool", squares, kernel_shape=kernel, **pool)
    mass = g.op("Add", g.op("Mul", g.reshape(x, mean, axes), 0.3), g.pick(1.0, 2.0))
    beta = g.pick(0.75, 0.5, 1.0)
    divisor = g.op("Sqrt", mass) if beta == 0.5 else g.op("Pow", mass, g.usually(beta, -beta))
    if g.chance(0.3):
        return x._replace(name=g.op("Mul", x.name, g.op("Reciprocal", divisor)))
    return x._replace(name=g.op("Div", x.name, divisor))


def _maxout(g, x):
    axis, groups = g.usually(1, *range(len(x.shape))), g.pick(2, 2, 3)
    width, rest = divmod(x.shape[axis], groups)
    if rest or not width:
        return None
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    axes, signed = (
        [(a,) for a in range(len(shape))],
        axis - len(shape) * g.chance(0.5 * (g.opset > 11)),
    )
    if g.chance(0.4):
        strided = g.chance(0.5)
        split = [groups, width] if strided else [width, groups]
        parts = g.reshape(x, x.name, [*axes[:axis], *split, *axes[axis + 1 :]])
        result = g.listed("ReduceMax", parts, 18, 1, {"keepdims": 0}, axes=[axis + (not strided)])
        if g.chance(0.2):
            shape = g.pick((shape[0], math.prod(shape[1:])), (shape[0], *shape[:0:-1]))
            result = g.op("Reshape", result, [-1, *shape[1:]])
        return Tensor(result, shape)
    if g.opset < 10 or g.chance(0.4):
        parts = g.listed("Split", x.name, 13, groups, {"axis": signed}, split=[width] * groups)
    else:
        cuts = g.pick(
            [(j, 2**63 - 1, groups) for j in range(groups)],
            [(j * width, (j + 1) * width, 1) for j in range(groups)],
        )
        cuts[0] = g.usually(cuts[0], (width - 1, -(2**63), -1), cuts[1], (0, 1, 1))
        parts = [g.op("Slice", g.twin(x), [a], [b], [signed], [step]) for a, b, step in cuts]
    if g.chance(0.5):
        parts = [g.op("Max", *parts[:2]), *parts[2:]]
    return Tensor(g.op(g.usually("Max", "Min"), *parts), shape)


def _pool(g, x):
    window = [g.pick(1, 2, 2, 3) for _ in x.shape[2:]]
    if not window or any(size > dim for size, dim in zip(window, x.shape[2:], strict=True)):
        return None
    ceil = g.opset >= 10 and g.chance(0.2)
    rounding = math.ceil if ceil else math.floor
    dims = [rounding(dim / size) for size, dim in zip(window, x.shape[2:], strict=True)]
    attributes = {"kernel_shape": window, "strides": window} | ({"ceil_mode": 1} if ceil else {})
    return Tensor(g.op("MaxPool", x.name, **attributes), (*x.shape[:2], *dims))


def _layer(g, x):
    rank, width = len(x.shape), g.pick(x.shape[1], x.shape[1], 6, 16, 32)
    shape = (x.shape[0], width, *x.shape[2:])
    if rank == 2:
        bias = g.weights(*g.usually((width,), (1, width), (1,), (x.shape[0], 1)))
        weights, beta = g.weights(width, x.shape[1]), g.usually(1.0, 0.5)
        return Tensor(g.op("Gemm", x.name, weights, bias, transB=1, beta=beta), shape)
    size = g.pick(1, 3)
    weights = [g.weights(width, x.shape[1], *[size] * (rank - 2)), g.weights(width)]
    result = g.op("Conv", x.name, *weights[: g.pick(1, 2, 2)], pads=[size // 2] * 2 * (rank - 2))
    if g.chance(0.3):
        vectors = (0.5 + abs(g.weights(width)) for _ in range(4))
        result = g.op("BatchNormalization", result, *vectors)
    return Tensor(result, shape)


def _bias(g, x):
    axis = g.usually(1, *range(len(x.shape)))
    vector = g.weights(x.shape[axis]).reshape([-1] + [1] * (len(x.shape) - axis - 1))
    return x._replace(name=g.op("Add", x.name, vector))


def _residual(g, x):
    other = g.alike(x)
    if g.chance(0.2):  # with dynamic dimensions, only the run shows whether it broadcasts
        other = g.input(g.name(), (g.pick(1, x.shape[0]), *x.shape[1:]))
    return x._replace(name=g.op(g.usually("Add", "Sub", "Mul"), x.name, other.name))


def _concat(g, x):
    other = g.alike(x)
    shape = (x.shape[0], 2 * x.shape[1], *x.shape[2:])
    return Tensor(g.op("Concat", x.name, other.name, axis=1), shape)


def _transposed(g, x):
    perm = g.random.sample(range(len(x.shape)), len(x.shape))
    inner = Tensor(g.op("Transpose", x.name, perm=perm), tuple(x.shape[axis] for axis in perm))
    result = g.pick(*_PATTERNS)(g, inner) or inner
    if len(result.shape) != len(perm) or g.chance(0.3):
        return result
    back = np.argsort(perm).tolist()
    return Tensor(g.op("Transpose", result.name, perm=back), tuple(result.shape[a] for a in back))


def _branch(g, x):
    """One pattern in each branch of an If, or in the body of a Loop."""

    def body(inputs, source, leading=lambda: []):
        outer, g.nodes = (g.nodes, g.floats), []
        g.floats = []
        step = g.pick(*(step for step in _PATTERNS if step is not _maxout))
        result = g.op(
            "Neg", (step(g, _bias(g, source) if g.chance(0.3) else source) or source).name
        )
        outputs = [*leading(), helper.make_tensor_value_info(result, 1, None)]
        graph = helper.make_graph(g.nodes, g.name(), inputs, outputs)
        g.nodes, g.floats = outer
        return graph

    if g.chance(0.6):
        total = g.op("ReduceSum", x.name, keepdims=0)
        condition = g.pick(g.op("Greater", total, 0.123), True, False)
        return x._replace(
            name=g.op("If", condition, then_branch=body([], x), else_branch=body([], x))
        )
    turn, going, carried = g.name(), g.name(), g.name()
    inputs = [
        helper.make_tensor_value_info(turn, onnx.TensorProto.INT64, []),
        helper.make_tensor_value_info(going, onnx.TensorProto.BOOL, []),
        helper.make_tensor_value_info(carried, 1, g.pick(None, [None] * len(x.shape))),
    ]

    def goes_on():
        return [helper.make_tensor_value_info(g.op("Identity", going), onnx.TensorProto.BOOL, [])]

    loop = body(inputs, x._replace(name=carried), goes_on)
    return x._replace(name=g.op("Loop", 2, True, x.name, body=loop))


def _after_layer(g, x):
    x = _layer(g, x)
    x = g.pick(_residual, _cheap, lambda g, x: x, lambda g, x: x)(g, x)
    x = g.pick(*_PATTERNS)(g, x) or x
    return (g.chance(0.4) and _pool(g, x)) or x


_PATTERNS = (
    _mish,
    _mish,
    _softplus,
    _soft_relu,
    _hard_shrink,
    _cheap,
    _lrn,
    _lrn,
    _maxout,
    _maxout,
)
_STEPS = (
    *_PATTERNS,
    *[_after_layer] * 8,
    *(_layer, _bias, _residual, _residual, _concat, _transposed, _transposed, _branch),
)
