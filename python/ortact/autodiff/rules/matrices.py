"""Matrix products."""

from __future__ import annotations

import string

from ortact.autodiff.arrays import product, sum_to
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.errors import OrtactError


@rule("Gemm")
def gemm_left(s: Step) -> Tensor:
    given, b = s.attributes, s.input(1)
    if given["transA"]:
        return s.op.Gemm(b, s.dy, alpha=given["alpha"], transA=given["transB"], transB=1)
    return s.op.Gemm(s.dy, b, alpha=given["alpha"], transB=1 - given["transB"])


@rule("Gemm", input=1)
def gemm_right(s: Step) -> Tensor:
    given, a = s.attributes, s.input(0)
    if given["transB"]:
        return s.op.Gemm(s.dy, a, alpha=given["alpha"], transA=1, transB=given["transA"])
    return s.op.Gemm(a, s.dy, alpha=given["alpha"], transA=1 - given["transA"])


@rule("Gemm", input=2)
def gemm_bias(s: Step) -> Tensor:
    total, beta = sum_to(s.dy, s.x), s.attributes["beta"]
    return total if beta == 1 else beta * total


@rule("MatMul", input=None)
def matmul(s: Step) -> Tensor:
    op, a, b, dy = s.op, s.input(0), s.input(1), s.dy
    if b.rank == 1:
        b, dy = op.Unsqueeze(b, [-1]), op.Unsqueeze(dy, [-1])
    if a.rank == 1:
        a, dy = op.Unsqueeze(a, [-2]), op.Unsqueeze(dy, [-2])
    if s.index == 0:
        gradient = sum_to(op.MatMul(dy, _transposed(b)), a)
    elif b.rank == 2:  # one product over the whole batch, in place of one each and their sum
        gradient = op.Gemm(_rows(a), _rows(dy), transA=1)
    else:
        gradient = sum_to(op.MatMul(_transposed(a), dy), b)
    return gradient.reshape(s.x.dims) if s.x.rank == 1 else gradient


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2)


def _rows(matrices: Tensor) -> Tensor:
    *batch, columns = matrices.dims
    return matrices if matrices.rank == 2 else matrices.reshape([product(batch), columns])


@rule("Einsum", input=None)
def einsum(s: Step) -> Tensor:
    """The wanted operand and the result change places in the equation."""
    operands = [s.input(index) for index in range(len(s.node.inputs))]
    *terms, result = _spelled_out(s.attributes["equation"], [each.rank for each in operands])
    own = terms[s.index]
    if len(set(own)) < len(own):
        raise OrtactError("there is no gradient rule for a diagonal")
    terms[s.index], operands[s.index] = result, s.dy
    shared = "".join(letter for letter in own if letter in "".join(terms))
    gradient = s.op.Einsum(*operands, equation=f"{','.join(terms)}->{shared}")
    if summed := [axis for axis, letter in enumerate(own) if letter not in shared]:
        gradient = s.op.Unsqueeze(gradient, summed)
    return sum_to(s.op.Expand(gradient, s.x.dims), s.x)


def _spelled_out(equation: str, ranks: list[int]) -> list[str]:
    """The letters of each operand and then of the result, with none left to an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    counts = zip([*terms, result], [*hidden, max(hidden)], strict=True)
    return [term.replace("...", spare[:count][::-1]) for term, count in counts]
