"""Small models from text, and their derivatives by PyTorch or by finite differences."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

import ortact

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def build(text, feeds, constants=None, opset=18, dynamic=(), outputs=("y",)):
    """A model of the nodes in `text`. `dynamic` lists the open axes, for all or by input."""
    imports = f'"": {opset}, "ortact": 1, "other": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g () => () {{ {text} }}"
    )
    for name, array in feeds.items():
        axes = dynamic.get(name, ()) if isinstance(dynamic, dict) else dynamic
        shape = [f"{name}{i}" if i in axes else size for i, size in enumerate(array.shape)]
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    for name, contents in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(contents), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return ortact.finish(model)


def start(model, provider=CPU, stay_on_device=False):
    """A plain session with our kernels."""
    options = ortact.register(onnxruntime.SessionOptions())
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if provider == CPU:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU])
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(stay_on_device)))
    providers = [(provider, {"use_tf32": 0})]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def run(model, feeds, provider=CPU, stay_on_device=False):
    session = start(model, provider, stay_on_device)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def op_types(model):
    return [node.op_type for node in model.graph.node]


def assert_close(got, want, tolerance):
    """Within `tolerance` of the largest wanted value, or of 1 if that is smaller."""
    want = np.asarray(want)
    assert got.shape == want.shape
    scale = max(np.abs(want).max(initial=0), 1)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=False)


def by_torch(function, feeds, directions):
    """The gradients of Σ y·y_grad, and those of Σ gradient·direction, in float64."""
    given = {name: torch.tensor(a).double().requires_grad_() for name, a in feeds.items()}
    inputs = {name: given[name] for name in directions}
    loss = (function(*inputs.values()) * given.get("y_grad", 1)).sum()
    first = _autograd(loss, inputs)
    weighted = {name: (first[name] * torch.tensor(u)).sum() for name, u in directions.items()}
    second = {name: _autograd(total, given) for name, total in weighted.items()}
    return _arrays(first), {name: _arrays(each) for name, each in second.items()}


def _autograd(total, inputs):
    if not total.requires_grad:
        return {name: torch.zeros_like(tensor) for name, tensor in inputs.items()}
    found = torch.autograd.grad(
        total, [*inputs.values()], create_graph=True, materialize_grads=True
    )
    return dict(zip(inputs, found, strict=True))


def _arrays(tensors):
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def by_differences(model, output, weights, feeds, names, step):
    """The gradients of Σ output·weights by central differences, element by element."""
    session, gradients = start(model), {}
    for name in names:
        gradients[name] = np.zeros(feeds[name].shape)
        for index in np.ndindex(feeds[name].shape):
            sides = []
            for shift in (step, -step):
                moved = feeds[name].copy()
                moved[index] += shift
                sides.append(session.run([output], feeds | {name: moved})[0].astype(np.float64))
            gradients[name][index] = ((sides[0] - sides[1]) * weights).sum() / (2 * step)
    return gradients


def check_rule(provider, text, feeds, constants=None, *, reference=None, step=1e-6, **options):
    """Compare first and second derivatives by every input with `reference`, or with differences.

    Where the runtime lacks float64, the feeds are float32 and the operator is either given a
    `reference` or linear in each input, so that a long `step` is exact.
    """
    rng = np.random.default_rng(0)
    forward = build(text, feeds, constants, **options)
    names = [name for name, array in feeds.items() if array.dtype.kind == "f"]
    y = run(forward, feeds)["y"]
    upstream = {"y_grad": rng.normal(size=y.shape).astype(y.dtype)} if y.ndim else {}
    directions = {n: rng.normal(size=feeds[n].shape).astype(feeds[n].dtype) for n in names}
    exact = all(array.dtype == np.float64 for array in (y, *directions.values()))
    tolerance = 2e-7 if exact else 2e-5
    # The whole backward pass must stay on the GPU whenever the forward pass can.
    static = "dim_param" not in str(forward.graph.input)
    stays = provider != CPU and static and not exact and _runs_on(provider, forward)

    once = ortact.gradient(forward, "y", names)
    onnx.checker.check_model(once, full_check=True)
    fed = feeds | upstream
    if reference:
        want, want_twice = by_torch(reference, {n: fed[n] for n in (*names, *upstream)}, directions)
    else:
        want = by_differences(forward, "y", upstream.get("y_grad", 1), feeds, names, step)
    got = run(once, fed, provider, stays)
    assert_close(got["y"], y, tolerance)
    for name in names:
        assert got[f"{name}_grad"].dtype == feeds[name].dtype
        assert_close(got[f"{name}_grad"], want[name], tolerance)

    for name in names:
        of, u = f"{name}_grad", directions[name]
        wrt = [each for each in (*names, *upstream) if _depends(once, of, each)]
        if not wrt:
            continue
        twice = ortact.gradient(once, of, wrt, "2")
        weights = u if u.ndim else 1
        if reference:
            want = {each: want_twice[name][each] / (1 if u.ndim else u) for each in wrt}
        else:
            want = by_differences(once, of, weights, fed, wrt, step)
        got = run(twice, fed | ({f"{of}2": u} if u.ndim else {}), provider)
        for each in wrt:
            assert_close(got[f"{each}2"], want[each], tolerance)


def _runs_on(provider, model):
    try:
        start(model, provider, stay_on_device=True)
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        return False
    return True


def _depends(model, output, name):
    reached = {name}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "ArgMax") and reached.intersection(node.input):
            reached.update(node.output[:1] if node.op_type in ("MaxPool", "TopK") else node.output)
    return output in reached
