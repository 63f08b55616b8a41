"""Write the C++ form of the operator table: `generate_tables.py DIRECTORY`."""

import math
import sys
import types
from pathlib import Path

# Stands in for the package, whose __init__ imports ONNX Runtime.
sys.modules["ortact"] = types.ModuleType("ortact")
sys.modules["ortact"].__path__ = [str(Path(__file__).parents[1] / "python" / "ortact")]

from ortact.operators import ACTIVATIONS, DOMAIN, OPERATORS, Attribute, Operator  # noqa: E402

INPUTS = {"X": "kX", "Y": "kX", "B": "kBias", "R": "kResidual", "dY": "kDy"}


def literal(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("inf", "INFINITY") if isinstance(value, float) else str(value)


def attribute_row(attribute: Attribute) -> tuple[object, ...]:
    return (
        f'"{attribute.name}"',
        attribute.type is int,
        attribute.default is None and not attribute.derived,
        "NAN" if attribute.default is None else attribute.default,
        -math.inf if attribute.minimum is None else attribute.minimum,
        math.inf if attribute.maximum is None else attribute.maximum,
        attribute.nonzero,
        attribute.finite,
    )


def operator_row(operator: Operator) -> tuple[object, ...]:
    activation = ACTIVATIONS.index(operator.formula) if operator.formula in ACTIVATIONS else None
    family = (
        "Activation" if activation is not None else operator.formula.__name__.replace("LRN", "Lrn")
    )
    return (
        f'"{operator.name}"',
        f"Family::k{family}",
        activation or 0,
        operator.is_gradient,
        "add_before" in operator.fused,
        "pool" in operator.fused,
        len(operator.inputs),
        tuple(f"Input::{INPUTS[name]}" for name in operator.inputs),
        len(operator.attributes),
        (tuple(map(attribute_row, operator.attributes)),),
    )


def operator_table() -> str:
    rows = "".join(f"    {literal(operator_row(operator))},\n" for operator in OPERATORS.values())
    return f"""#include <cmath>
#include "ort/operator.h"
namespace ortact::ort {{
inline constexpr char kDomain[] = "{DOMAIN}";
inline constexpr Operator kOperators[] = {{
{rows}}};
}}
"""


def activation_table() -> str:
    includes = cases = ""
    for index, formula in enumerate(ACTIVATIONS):
        values = ", ".join(f"job.attributes[{i}]" for i in range(len(formula.attributes())))
        includes += f'#include "math/{formula.__name__.lower()}.h"\n'
        cases += (
            f"    case {index}: return with_form<{literal(formula.gradient_reads == 'X')}>"
            f"(job, math::{formula.__name__}<S>{{{values}}}, body);\n"
        )
    return f"""#include "math/form.h"
{includes}namespace ortact {{
template <class S, class Body>
void with_activation(const ActivationJob& job, Body body) {{
  switch (job.activation) {{
{cases}  }}
}}
}}
"""


if __name__ == "__main__":
    for table in (operator_table, activation_table):
        path = Path(sys.argv[1], f"{table.__name__}.h")
        text = "#pragma once\n" + table()
        if not path.exists() or path.read_text() != text:  # an untouched file is not recompiled
            path.write_text(text)
