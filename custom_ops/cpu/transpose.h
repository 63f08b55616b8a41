// Transposition in registers, for data whose rows are too short to fill a vector.
#pragma once

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// Perfect shuffles of v[0], v[kStep], …: with V::interleave as `zip`, they turn [kCount, lanes]
// into [lanes, kCount]. kBack undoes that, given V::deinterleave.
template <int kCount, int kStep = 1, bool kBack = false, class V, class Zip>
ORTACT_INLINE void shuffle(V* v, Zip zip) {
  ORTACT_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    V next[kCount];
    ORTACT_UNROLL
    for (int j = 0; j < kCount / 2; ++j) {
      V a = v[(kBack ? 2 * j : j) * kStep], b = v[(kBack ? 2 * j + 1 : j + kCount / 2) * kStep];
      zip(a, b);
      next[kBack ? j : 2 * j] = a;
      next[kBack ? j + kCount / 2 : 2 * j + 1] = b;
    }
    ORTACT_UNROLL
    for (int j = 0; j < kCount; ++j) v[j * kStep] = next[j];
  }
}

// A square of V::kLanes vectors. Shuffles within blocks are the cheap ones, so they do all they
// can.
template <class V>
ORTACT_INLINE void transpose_square(V* v) {
  constexpr int kBlock = V::kBlockLanes;
  ORTACT_UNROLL
  for (int i = 0; i < V::kLanes; i += kBlock)
    shuffle<kBlock>(v + i, [](V& a, V& b) ORTACT_LAMBDA { V::interleave_in_blocks(a, b); });
  if constexpr (V::kLanes > kBlock) {
    ORTACT_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      shuffle<V::kLanes / kBlock, kBlock>(
          v + i, [](V& a, V& b) ORTACT_LAMBDA { V::interleave_blocks(a, b); });
    }
  }
}

// Gives each lane one of the rows of `length` elements at `from`: [lanes, length] becomes
// [length, lanes]. Elements from `count` on read as zero. `to` needs room for a spare square. The
// rows that lie `ahead` elements on are fetched meanwhile.
template <class T, class S>
HWY_NOINLINE void rows_to_lanes(const T* from, int64_t count, int64_t length, S* to,
                                int64_t ahead) {
  using V = Vec<S>;
  for (int64_t at = 0; at < length; at += V::kLanes) {
    V v[V::kLanes];
    ORTACT_UNROLL
    for (int i = 0; i < V::kLanes; ++i) {
      V::prefetch(from, ahead + (at + i) * V::kLanes);
      v[i] = V::load(from + i * length + at, count - i * length - at);
    }
    transpose_square(v);
    ORTACT_UNROLL
    for (int i = 0; i < V::kLanes; ++i) v[i].store(to + (at + i) * V::kLanes);
  }
}

// The reverse, which writes `count` elements and reads the spare square.
template <class T, class S>
HWY_NOINLINE void lanes_to_rows(const S* from, int64_t length, T* to, int64_t count) {
  using V = Vec<S>;
  // The last square comes first, so that the others overwrite its surplus.
  for (int64_t at = (length - 1) / V::kLanes * V::kLanes; at >= 0; at -= V::kLanes) {
    V v[V::kLanes];
    ORTACT_UNROLL
    for (int i = 0; i < V::kLanes; ++i) v[i] = V::load(from + (at + i) * V::kLanes);
    transpose_square(v);
    ORTACT_UNROLL
    for (int i = 0; i < V::kLanes; ++i) {
      V::prefetch(to, count + (at + i) * V::kLanes);
      v[i].store(to + i * length + at, count - i * length - at);
    }
  }
}

}  // namespace ortact::cpu::ORTACT_ISA
