// Dividing an index takes a quarter of the instructions if 32 bits hold it.
#pragma once

#include <algorithm>

#include "math/divisor.h"

namespace ortact::cuda {

// An extent that divides indices of either width.
class Extent {
 public:
  Extent() = default;
  explicit Extent(int64_t value)
      : wide_(value), narrow_(int(std::min<int64_t>(value, INT32_MAX))) {}

  ORTACT_INLINE int64_t value() const { return wide_.value(); }

  // Returns the remainder, and leaves the quotient in `index`.
  ORTACT_MATH int split(int& index) const { return split(narrow_, index); }
  ORTACT_MATH int64_t split(int64_t& index) const { return split(wide_, index); }

 private:
  template <class Divisor, class Index>
  static ORTACT_MATH Index split(const Divisor& divisor, Index& index) {
    const Index whole = index;
    index = divisor.quotient(whole);
    return whole - index * divisor.value();
  }

  math::Divisor wide_;
  math::SmallDivisor narrow_;
};

// Calls body(index) with the narrowest type that suits a tensor of `size` elements.
template <class Body>
ORTACT_MATH auto with_narrowest(int64_t index, int64_t size, Body body) {
  return size <= INT32_MAX ? body(int(index)) : body(index);
}

}  // namespace ortact::cuda
