"""The ways to run a portable model, and a check by an `onnx` that has never heard of ortact."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx.reference import ReferenceEvaluator

import ortact

CPU = "CPUExecutionProvider"
_CHECK = """
import sys, onnx
for path in sys.argv[1:]:
    onnx.checker.check_model(path, full_check=True)
"""


def _run(model, feeds, options, provider):
    if isinstance(model, ir.Model):
        model = ir.to_proto(model)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(source, options, [provider]).run(None, feeds)


def run_plain(model, feeds, provider=CPU):
    return _run(model, feeds, onnxruntime.SessionOptions(), provider)


def run_kernels(model, feeds, provider=CPU):
    return _run(model, feeds, ortact.register(onnxruntime.SessionOptions()), provider)


def run_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def run_standardized(model, feeds):
    return run_plain(ortact.standardize(model), feeds)


def check_as_a_stranger(folder, *models):
    paths = [folder / f"checked{index}.onnx" for index in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        onnx.save(model, path)
    subprocess.run([sys.executable, "-c", _CHECK, *paths], check=True)


def attributes_of(node):
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
