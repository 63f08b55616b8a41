#pragma once

#include "math/logistic.h"

namespace ortact::math {

template <class S>
struct Softplus {
  S beta, threshold;
  S inverse_beta = 1 / beta;

  template <class V>
  ORTACT_MATH V value(V x) const {
    const V z = x * beta;
    // x rather than z / beta, because z may have overflowed.
    const V smooth = mul_add(softplus_excess(z), V(inverse_beta), select(z > 0, x, V(0)));
    return select(z > threshold, x, smooth);
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V x) const {
    const V z = x * beta;
    V smooth = softplus_derivative<kOrder>(z);
    for (int order = 1; order < kOrder; ++order) smooth = smooth * beta;
    return select(z > threshold, V(kOrder == 1), smooth);
  }
};

}  // namespace ortact::math
