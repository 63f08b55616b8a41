// What a thread remembers of the channels that it has passed: the newest run of kRun values, and
// `reach` values before it. at(j, k) is the value j + k places after the oldest, for a constant k.
#pragma once

#include "cuda/lrn/window.cuh"

namespace ortact::cuda {

// For a reach of at most four that is known at compile time.
template <class V, int kRun>
class RegisterHistory {
 public:
  ORTACT_MATH RegisterHistory(int reach, typename V::Scalar*&) : unused_(4 - reach) {}

  ORTACT_MATH V at(int j, int k) const { return values_[unused_ + j + k]; }

  ORTACT_MATH void push(const V* run) {
    unrolled<4>([&](int k) { values_[k] = values_[k + kRun]; });
    unrolled<kRun>([&](int k) { values_[4 + k] = run[k]; });
  }

  static int scalars(int) { return 0; }

 private:
  V values_[4 + kRun] = {};
  int unused_;
};

// A ring in shared memory. Its beginning is repeated after its end, so that a run never wraps.
template <class V, int kRun>
class RingHistory {
  using S = typename V::Scalar;

 public:
  // Takes the block's rings from `room`.
  ORTACT_MATH RingHistory(int reach, S*& room)
      : values_(room + threadIdx.x * scalars(reach)),
        reach_(reach),
        length_(scalars(reach) - (kRun - 1)) {
    room += blockDim.x * scalars(reach);
    ORTACT_ROLLED
    for (int i = 0; i < scalars(reach); ++i) values_[i] = 0;
  }

  ORTACT_MATH V at(int j, int k) const {
    const int place = newest_ - reach_ + j;
    return values_[(place < 0 ? place + length_ : place) + k];
  }

  ORTACT_MATH void push(const V* run) {
    newest_ = newest_ + kRun == length_ ? 0 : newest_ + kRun;
    unrolled<kRun>([&](int k) { values_[newest_ + k] = run[k].v; });
    if (newest_ == 0) unrolled<kRun - 1>([&](int k) { values_[length_ + k] = run[k].v; });
  }

  // For one thread. The number is odd, which gives each thread of a warp its own bank.
  static ORTACT_INLINE int scalars(int reach) {
    return ((reach + kRun - 1) & -kRun) + 2 * kRun - 1;
  }

 private:
  S* values_;
  int reach_, length_, newest_ = 0;
};

}  // namespace ortact::cuda
