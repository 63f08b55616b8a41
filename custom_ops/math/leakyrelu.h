#pragma once

#include "math/value.h"

namespace ortact::math {

template <class S>
struct LeakyRelu {
  S alpha;

  template <class V>
  ORTACT_MATH V value(V x) const {
    return select(x > 0, x, x * alpha);
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V x) const {
    return kOrder == 1 ? select(x > 0, V(1), V(alpha)) : V(0);
  }
};

}  // namespace ortact::math
