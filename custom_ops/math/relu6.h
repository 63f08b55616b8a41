#pragma once

#include "math/value.h"

namespace ortact::math {

template <class S>
struct Relu6 {
  template <class V>
  ORTACT_MATH V value(V x) const {
    return at_most(at_least(x, V(0)), V(6));
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V y) const {
    return kOrder == 1 ? select(y > 0, select(y < 6, V(1), V(0)), V(0)) : V(0);
  }
};

}  // namespace ortact::math
