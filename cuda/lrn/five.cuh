// The usual window of five, straight from global memory. A thread takes a
// run of channels, and reads the nearest ends of the neighbouring runs.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/lrn/window.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

// `x` has two more channels on each side, or four for the gradient; `other`, which is dY or the
// bias, has two. Returns the highest sum of squares.
template <int kRun, bool kGradient, class T, class V>
ORTACT_MATH V lrn_five(const LrnOperands<T>& operands, V* x, const V* other, V* y) {
  constexpr int kSums = kGradient ? kRun + 4 : kRun;
  V sums[kSums], highest = 0;
  if (!kGradient && operands.bias()) {
    unrolled<kRun + 4>([&](int k) { x[k] = at_least(x[k] + other[k], 0); });
  }
  window_sums<kSums>(
      5, [&](int j, int k, V total) { return mul_add(x[j + k], x[j + k], total); }, sums);
  unrolled<kSums>([&](int k) { highest = max_number(highest, sums[k]); });
  if constexpr (kGradient) {
    V direct[kSums], coupled[kSums];
    gradient_terms<kSums>(operands.formula, highest, sums, x + 2, other, direct, coupled);
    window_sums<kRun>(5, [&](int j, int k, V total) { return coupled[j + k] + total; }, y);
    unrolled<kRun>([&](int k) { y[k] = operands.formula.gradient(direct[k + 2], x[k + 4], y[k]); });
  } else {
    normalize<kRun>(operands.formula, sums, x + 2, y);
  }
  return highest;
}

// Where a run of neighbouring elements lies among the channels.
struct RunEnds {
  bool has_left, has_right;

  // Widens an aligned run and kHalo elements on each side.
  template <int kRun, int kHalo, class T>
  ORTACT_MATH void read(const T* from, Value<T>* to) const {
    constexpr int kLanes = kPackLanes<T>;
    using End = Pack<T, kHalo>;
    unrolled<kRun / kLanes>([&](int p) {
      const Pack<T> own = Pack<T>::load_aligned(from + p * kLanes);
      unrolled<kLanes>([&](int k) { to[kHalo + p * kLanes + k] = own[k]; });
    });
    const End left = has_left ? End::load_aligned(from - kHalo) : End{};
    const End right = has_right ? End::load_aligned(from + kRun) : End{};
    unrolled<kHalo>([&](int k) { to[k] = left[k], to[kHalo + kRun + k] = right[k]; });
  }
};

}  // namespace ortact::cuda
