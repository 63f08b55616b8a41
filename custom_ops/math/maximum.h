// Who wins a maximum, and so takes its gradient: the first of the largest, or the first NaN.
#pragma once

#include "math/value.h"

namespace ortact::math {

// Candidates come in order, each with its `place`, which is a V or an int.
template <class V, class Place>
ORTACT_MATH void challenge(V candidate, Place place, V& best, Place& winner) {
  const auto holds = (candidate <= best) | is_nan(best);
  best = select(holds, best, candidate);
  if constexpr (std::is_same_v<Place, V>) {
    winner = select(holds, winner, place);
  } else {
    winner = holds ? winner : place;
  }
}

}  // namespace ortact::math
