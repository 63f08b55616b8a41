// Division by a number that is known before the loop, as one multiplication.
#pragma once

#include <cstdint>

#include "math/value.h"

namespace ortact::math {

template <class Int, class Unsigned, class Wide>
class BasicDivisor {
  static constexpr int kBits = 8 * sizeof(Int);

 public:
  BasicDivisor() = default;

  // For divisor ≥ 1.
  explicit BasicDivisor(Int divisor) : divisor_(divisor), shift_(0) {
    while ((Unsigned(1) << shift_) < Unsigned(divisor)) ++shift_;
    multiplier_ = Unsigned((Wide(1) << (kBits - 1 + shift_)) / Unsigned(divisor) + 1);
  }

  ORTACT_INLINE Int value() const { return divisor_; }

  // For dividend ≥ 0.
  ORTACT_INLINE Int quotient(Int dividend) const {
    return Int(Unsigned(Wide(Unsigned(dividend) * 2) * multiplier_ >> kBits) >> shift_);
  }

  ORTACT_INLINE Int remainder(Int dividend) const {
    return dividend - quotient(dividend) * divisor_;
  }

 private:
  Unsigned multiplier_;
  Int divisor_;
  int shift_;
};

using Divisor = BasicDivisor<int64_t, uint64_t, unsigned __int128>;
using SmallDivisor = BasicDivisor<int32_t, uint32_t, uint64_t>;

}  // namespace ortact::math
