// One node's work, checked and reduced to plain numbers: what the CPU and CUDA kernels are given.
#pragma once

#include <algorithm>
#include <cmath>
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

// Calls body(T{}) with the C++ type of the elements. Each device has half types of its own.
template <class Float16, class Bfloat16, class Body>
void with_type_among(ElementType type, Body body) {
  switch (type) {
    case ElementType::kFloat32:
      return body(float{});
    case ElementType::kFloat64:
      return body(double{});
    case ElementType::kFloat16:
      return body(Float16{});
    case ElementType::kBfloat16:
      return body(Bfloat16{});
  }
}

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

  // Whether sums in float would pass the bounds of 8 and 16 ulp. The power magnifies their error
  // by beta, and in the gradient by beta + 1, for each term of a window. The limits are measured,
  // and the gradient's depends on the order in which a kernel adds.
  bool outgrows_float(double gradient_limit) const {
    const double root = std::sqrt(std::min(window.before + window.after + 1, shape.channels));
    const double beta = std::abs(window.beta);
    return dy ? (beta + 1) * root > gradient_limit : beta * beta * root > 5.8;
  }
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
