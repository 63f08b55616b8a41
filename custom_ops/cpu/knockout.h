// The first maximum among a few vectors without NaN, and its gradient. This needs a third of the
// comparisons of math::challenge, and none of them waits for another.
#pragma once

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

template <class V, int kCount>
class Knockout {
 public:
  Knockout() = default;

  explicit ORTACT_INLINE Knockout(const V* candidates) : best_(candidates[0]) {
    ORTACT_UNROLL
    for (int i = 1; i < kCount; ++i) {
      beats_[i - 1] = candidates[i] > best_;
      best_ = at_least(best_, candidates[i]);
    }
  }

  ORTACT_INLINE V best() const { return best_; }

  // The winner's share is `upstream`, and the others' zero.
  ORTACT_INLINE void share(V upstream, V* shares) const {
    ORTACT_UNROLL
    for (int i = kCount - 1; i > 0; --i) {
      shares[i] = select(beats_[i - 1], upstream, V(0));
      upstream = select(beats_[i - 1], V(0), upstream);
    }
    shares[0] = upstream;
  }

 private:
  V best_;
  typename V::Mask beats_[kCount - 1];
};

}  // namespace ortact::cpu::ORTACT_ISA
