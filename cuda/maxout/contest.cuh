// Finds the largest of each output's rivals.
#pragma once

#include "cuda/real.cuh"
#include "math/maximum.h"

namespace ortact::cuda {

// Only the gradient needs to know the winner.
template <bool kGradient, class V>
ORTACT_MATH void enter(V candidate, int place, V& best, int& winner) {
  if constexpr (kGradient) {
    math::challenge(candidate, place, best, winner);
  } else {
    best = larger(best, candidate);
  }
}

// The contests of kCount outputs. read(j, values) widens the candidates of rival j and adds their
// bias; write(j, value) stores value(k) as each one's result, or as rival j's gradient.
template <int kCount, bool kGradient, class V, class Read, class Write>
ORTACT_MATH void compete(int groups, Read read, const V* upstream, Write write) {
  V best[kCount], next[kCount];
  int winner[kCount] = {};
  read(0, best);
#pragma unroll(kCount < 4 ? 4 : 2)
  for (int j = 1; j < groups; ++j) {
    read(j, next);
    unrolled<kCount>([&](int k) { enter<kGradient>(next[k], j, best[k], winner[k]); });
  }
  if constexpr (!kGradient) {
    write(0, [&](int k) { return best[k]; });
  } else {
#pragma unroll(kCount < 4 ? 4 : 2)
    for (int j = 0; j < groups; ++j)
      write(j, [&](int k) { return select(winner[k] == j, upstream[k], 0); });
  }
}

}  // namespace ortact::cuda
