// LRN on runs of neighbouring channels that a thread holds in registers.
#pragma once

#include "cuda/lrn/operands.cuh"

namespace ortact::cuda {

inline constexpr double kNothing = -0.0;  // the compiler drops additions to −0, but not to 0

// Calls visit(k, element) on the same pixel of kCount planes. Pinned, a step is one instruction.
template <int kCount, class T, class Visit>
ORTACT_MATH void down_planes(T* element, int plane, Visit visit) {
  plane = instruction::pin(plane);
  T* elements[kCount] = {instruction::pin_global(element)};
  unrolled<kCount - 1>(
      [&](int k) { elements[k + 1] = instruction::pin_global(elements[k] + plane); });
  unrolled<kCount>([&](int k) { visit(k, elements[k]); });
}

// sums[i] = the total of terms i … i + size − 1, where add(j, k, total) returns total + term j + k,
// and k is a constant below kCount. Neighbouring windows share their common terms; nothing is ever
// subtracted, which would cancel.
template <int kCount, class V, class Add>
ORTACT_MATH void window_sums(int size, Add add, V* sums, int first = 0) {
  if constexpr (kCount > 2) {
    // Long chains of additions round too often for float32.
    constexpr bool kTooLong = kCount > 16 && !V::kShort;
    if (kTooLong || size < kCount - 1) {
      constexpr int half = kCount / 2;
      window_sums<half>(size, add, sums, first);
      window_sums<kCount - half>(size, add, sums + half, first + half);
      return;
    }
  }
  constexpr int kChunk = kCount < 4 ? kCount : 4;
  V left = kNothing;
  int j = kCount - 1;
  ORTACT_ROLLED
  for (; j + kChunk <= size; j += kChunk) {
    V chunk = kNothing;
    unrolled<kChunk>([&](int k) { chunk = add(first + j, k, chunk); });
    left = left + chunk;
  }
  unrolled<kChunk - 1>([&](int k) { left = j + k < size ? add(first + j, k, left) : left; });
  sums[kCount - 1] = left;
  ORTACT_UNROLL
  for (int i = kCount - 2; i >= 0; --i) sums[i] = left = add(0, first + i, left);
  V right = kNothing;
  ORTACT_UNROLL
  for (int i = 1; i < kCount; ++i) {
    right = add(size - 1, first + i, right);
    sums[i] = sums[i] + right;
  }
}

// y[k] = x[k] · m^−beta, from the sums of squares.
template <int kCount, class Formula, class V>
ORTACT_MATH void normalize(const Formula& formula, const V* sums, const V* x, V* y) {
  formula.with_exponent([&](auto exponent) {
    unrolled<kCount>(
        [&](int k) { y[k] = x[k] * formula.template factor<decltype(exponent)::value>(sums[k]); });
  });
}

// No sum is above `highest`.
template <int kCount, class Formula, class V>
ORTACT_MATH void gradient_terms(const Formula& formula, V highest, const V* sums, const V* x,
                                const V* dy, V* direct, V* coupled) {
  formula.with_exponent([&](auto exponent) {
    constexpr bool kThreeQuarters = decltype(exponent)::value;
    const auto compute = [&](auto may_cancel) {
      unrolled<kCount>([&](int k) {
        formula.template gradient_terms<kThreeQuarters, decltype(may_cancel)::value>(
            sums[k], x[k], dy[k], direct[k], coupled[k]);
      });
    };
    const bool is_quick = V::kNativeExp && !kThreeQuarters && formula.is_moderate(highest.v);
    is_quick ? compute(std::false_type{}) : compute(std::true_type{});
  });
}

}  // namespace ortact::cuda
