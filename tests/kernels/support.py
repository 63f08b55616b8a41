import numpy as np
import torch
from hypothesis import strategies as st

from benchmarks import exact, one_node

dtypes = st.sampled_from(list(one_node.ONNX_TYPES))
offsets = st.one_of(st.just((0, 0, 0, 0)), st.tuples(*[st.integers(0, 7)] * 4))
seeds = st.integers(0, 2**16)

# Extents on both sides of the kernels' vector, pack and tile sizes.
PLANES = [(), (1,), (2,), (3,), (7,), (8,), (4, 4), (7, 7), (13, 13), (16, 16), (27, 27), (1031,)]


def normal(shape, dtype, seed=0, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    return (scale * torch.randn(shape, dtype=torch.float64, generator=generator)).to(dtype)


@st.composite
def layouts(draw, channels):
    """A shape with `channels` along an axis, and that axis, which may count from the end."""
    batch = draw(st.sampled_from([(), (1,), (2,), (5,)]))
    plane = draw(st.sampled_from(PLANES))
    if channels * np.prod(plane) > 60_000:
        plane = (3,)
    if draw(st.booleans()):
        return (*batch, channels, *plane), len(batch)
    return (*batch, *plane, channels), -1


def along(vector, axis, rank):
    """`vector`, shaped to broadcast along `axis`."""
    return vector.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def arithmetic(tensor):
    """`tensor` in the type that the kernels compute in."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def assert_ulps(got, want, bound, is_gradient=False):
    """`bound` is for float32 and float64; half types are held to 1 ulp."""
    assert got.shape == want.value.shape
    errors = exact.ulp_errors(got, want, is_gradient).reshape(-1)
    if errors.size:
        worst = errors.argmax()
        assert errors[worst] <= (1 if got.element_size() == 2 else bound), (
            f"element {worst} is {got.reshape(-1)[worst]!r}, {errors[worst]:.1f} ulp "
            f"from {want.value.reshape(-1)[worst]!r}"
        )


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
