// The geometry of a pool's windows.
#pragma once

#include "math/divisor.h"

namespace ortact::math {

// The windows along one axis. Window i begins at i·stride − pad.
struct PoolAxis {
  int size, windows, kernel, pad;
  SmallDivisor stride;

  ORTACT_INLINE int start(int window) const { return window * stride.value() - pad; }

  // Windows [first_window(begin), end_window(end)) hold a part of positions [begin, end).
  ORTACT_INLINE int first_window(int begin) const {
    const int passed = begin + pad - kernel + stride.value();
    return passed > 0 ? stride.quotient(passed) : 0;
  }

  ORTACT_INLINE int end_window(int end) const {
    const int begun = stride.quotient(end - 1 + pad) + 1;
    return begun < windows ? begun : windows;
  }

  // The most windows that hold a part of `count` neighbouring positions.
  int most_windows(int count) const { return stride.quotient(count + kernel - 2) + 1; }
};

}  // namespace ortact::math
