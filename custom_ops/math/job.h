// One node's work, checked and reduced to plain numbers: what the CPU and CUDA kernels are given.
#pragma once

#include <cstdint>

#include "math/lrn.h"
#include "math/pool_axis.h"

namespace ortact {

ORTACT_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The size of the fewest equal parts that are at most `most`.
inline int64_t even_part(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

enum class ElementType { kFloat32, kFloat64, kFloat16, kBfloat16 };

// A tensor seen as [outer, channels, inner] around its `axis`. No extent is zero.
struct Shape {
  int64_t outer, channels, inner;

  ORTACT_INLINE int64_t size() const { return outer * channels * inner; }
};

// Inputs that an operator lacks are null. `y` is the output, of gradients too.
struct Tensors {
  ElementType type;
  Shape shape;  // of x
  const void *x, *dy, *bias, *residual;
  void* y;
};

// y may be the same buffer as any input of its size.
struct ActivationJob : Tensors {
  int activation;           // counts the table's activations
  const float* attributes;  // the activation's own, in the table's order
  int order;                // of the gradient; 0 for the activation itself
  bool residual_first;
};

struct MaxoutJob : Tensors {
  int64_t groups;
  bool strided;

  // Both kinds are a maximum over the middle axis of [rows, groups, width].
  int64_t width() const { return strided ? shape.channels / groups * shape.inner : shape.inner; }
  int64_t rows() const { return shape.size() / (groups * width()); }

  // How many channels lie from one rival to the next.
  int64_t rival_step() const { return strided ? shape.channels / groups : 1; }
};

// A bias is followed by Relu.
struct LrnJob : Tensors {
  math::LrnWindow window;
};

// A batch of images, whose channels are either part of `outer` or all of `inner`.
struct Image {
  int64_t outer, rows, columns, inner;
};

// `image` is Maxout's result, which is pooled in windows of size × size.
struct MaxoutPoolJob : MaxoutJob {
  Image image;
  int64_t size;
};

// The gradient only. `outer` and `inner` are those of X as an Image.
struct MaxPoolJob : Tensors {
  int64_t outer, inner;
  math::PoolAxis rows, columns;
};

}  // namespace ortact
