// The maximum of vectors candidate(0) … candidate(rivals − 1), and its gradient.
#pragma once

#include "cpu/vec.h"
#include "math/maximum.h"

namespace ortact::cpu::ORTACT_ISA {

// Calls body(j) for j in [first, rivals). With a std::integral_constant, they stay in registers.
template <class Count, class Body>
ORTACT_INLINE void for_rivals(int64_t first, Count rivals, Body body) {
  if constexpr (std::is_integral_v<Count>) {
#pragma GCC unroll 4
    for (int64_t j = first; j < rivals; ++j) body(j);
  } else {
    ORTACT_UNROLL
    for (int64_t j = first; j < Count::value; ++j) body(j);
  }
}

template <class Count, class Candidate>
ORTACT_INLINE auto maximum(Count rivals, Candidate candidate) {
  auto best = candidate(0);
  for_rivals(1, rivals, [&](int64_t j) ORTACT_LAMBDA { best = larger(best, candidate(j)); });
  return best;
}

// emit(j, share) stores a candidate's gradient.
template <class Count, class W, class Candidate, class Emit>
ORTACT_INLINE void maximum_gradient(Count rivals, W upstream, Candidate candidate, Emit emit) {
  // Places are counted in floating point, exactly up to 2^24.
  W best = candidate(0), winner = 0, place = 0;
  for_rivals(1, rivals, [&](int64_t j) ORTACT_LAMBDA {
    math::challenge(candidate(j), place = place + 1, best, winner);
  });
  place = 0;
  for_rivals(0, rivals, [&](int64_t j) ORTACT_LAMBDA {
    emit(j, select(winner == place, upstream, W(0)));
    place = place + 1;
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
