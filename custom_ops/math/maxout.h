// Maxout's gradient. Its value is `larger`, folded over the candidates.
#pragma once

#include "math/value.h"

namespace ortact::math {

// Returns a candidate's part of `unclaimed`, which starts as dY: the first maximum or NaN takes it.
template <class V>
ORTACT_MATH V claim_gradient(V candidate, V best, V& unclaimed) {
  const auto wins = (candidate == best) | is_nan(candidate);
  const V part = select(wins, unclaimed, V(0));
  unclaimed = select(wins, V(0), unclaimed);
  return part;
}

}  // namespace ortact::math
