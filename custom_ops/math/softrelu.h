#pragma once

#include "math/logistic.h"

namespace ortact::math {

template <class S>
struct SoftRelu {
  S threshold;

  template <class V>
  ORTACT_MATH V value(V x) const {
    const V clipped = at_most(at_least(x, V(-threshold)), V(threshold));
    return at_least(clipped, V(0)) + softplus_excess(clipped);
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V x) const {
    return select(abs(x) >= threshold, V(0), softplus_derivative<kOrder>(x));
  }
};

}  // namespace ortact::math
