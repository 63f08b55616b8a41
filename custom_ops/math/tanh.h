#pragma once

#include "math/exp.h"

namespace ortact::math {

template <class S>
struct Tanh {
  template <class V>
  ORTACT_MATH V value(V x) const {
    if constexpr (V::kNativeExp) {
      // This cancels near zero, where x itself is as good in 16 bits.
      const V inverse = reciprocal(native_exp2(x * (2 * kLog2E)) + 1);
      return select(abs(x) < 0x1p-6, x, mul_add(inverse, V(-2), V(1)));
    } else {
      const V magnitude = at_most(abs(x), V(20));
      const V n = Exp<V>(magnitude + magnitude).scaled_minus_one();
      return with_sign_of(divide_by_sum(n, n, V(2 * Exp<V>::kScale)), x);
    }
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V y) const {
    if constexpr (kOrder == 1) return neg_mul_add(y, y, V(1));
    return kOrder == 2 ? y * -2 : V(-2);
  }
};

}  // namespace ortact::math
