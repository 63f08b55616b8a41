#pragma once

#include "math/logistic.h"

namespace ortact::math {

template <class S>
struct Sigmoid {
  template <class V>
  ORTACT_MATH V value(V x) const {
    return logistic(x);
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V y) const {
    if constexpr (kOrder == 1) return y * (1 - y);
    return kOrder == 2 ? neg_mul_add(y, V(2), V(1)) : V(-2);
  }
};

}  // namespace ortact::math
