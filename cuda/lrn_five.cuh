// The usual window, five channels around the centre, on runs of channels held in registers.
#pragma once

#include "cuda/lrn_operands.cuh"

namespace ortact::cuda {

// Since zero is in range, the sums need no lower bound, and absent channels can stand as zeros.
template <class T>
bool has_usual_window(const LrnOperands<T>& operands) {
  const math::LrnWindow& window = operands.job.window;
  return window.before == 2 && window.after == 2 && operands.formula.covers(0, 0);
}

// The channels that kCount results depend on.
template <class T, int kCount, bool kGradient>
struct FiveWindow {
  using V = Value<T>;
  static constexpr int kHalo = kGradient ? 4 : 2;  // of x; dy's is 2

  V x[kCount + 2 * kHalo], dy[kCount + 4];

  // Returns whether the fast formulas held.
  ORTACT_MATH bool compute(const math::LrnFormula<Arithmetic<T>>& formula, V (&y)[kCount]) const {
    constexpr int kSums = kCount + 2 * kHalo - 4;
    V sums[kSums], highest = 0;
    math::window_sums<kSums>(5, [&](int j, V total) { return mul_add(x[j], x[j], total); }, sums);
    ORTACT_UNROLL
    for (int k = 0; k < kSums; ++k) highest = max_number(highest, sums[k]);
    if constexpr (!kGradient) {
      formula.with_exponent([&](auto exponent) {
        ORTACT_UNROLL
        for (int k = 0; k < kCount; ++k) {
          y[k] = x[k + 2] * formula.template factor<decltype(exponent)::value>(sums[k]);
        }
      });
    } else {
      V direct[kSums], coupled[kSums];
      formula.with_exponent([&](auto exponent) {
        ORTACT_UNROLL
        for (int k = 0; k < kSums; ++k) {
          formula.template gradient_terms<decltype(exponent)::value>(sums[k], x[k + 2], dy[k],
                                                                     direct[k], coupled[k]);
        }
      });
      math::window_sums<kCount>(5, [&](int j, V total) { return coupled[j] + total; }, y);
      ORTACT_UNROLL
      for (int k = 0; k < kCount; ++k) y[k] = formula.gradient(direct[k + 2], x[k + 4], y[k]);
    }
    return formula.covers(INFINITY, highest.v);
  }
};

}  // namespace ortact::cuda
