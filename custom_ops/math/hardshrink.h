#pragma once

#include "math/value.h"

namespace ortact::math {

template <class S>
struct HardShrink {
  S threshold;

  template <class V>
  ORTACT_MATH V value(V x) const {
    return select(abs(x) <= threshold, V(0), x);
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V x) const {
    return kOrder == 1 ? select(abs(x) <= threshold, V(0), V(1)) : V(0);
  }
};

}  // namespace ortact::math
