// A view of a tensor's dimensions.
#pragma once

#include <algorithm>
#include <ostream>

#include "math/job.h"
#include "ort/api.h"

namespace ortact::ort {

struct Dimensions {
  const int64_t* extents;
  size_t rank;

  int64_t product(size_t begin, size_t end) const {
    int64_t count = 1;
    for (size_t i = begin; i < end; ++i) count *= extents[i];
    return count;
  }

  bool is_empty() const { return std::find(extents, extents + rank, 0) != extents + rank; }

  // The position of an axis that may count from the end.
  size_t position(int64_t axis) const {
    if (axis < -int64_t(rank) || axis >= int64_t(rank)) {
      refuse("attribute 'axis' is ", axis, ", out of range for shape ", *this);
    }
    return size_t(axis < 0 ? axis + int64_t(rank) : axis);
  }

  Shape around(size_t axis) const {
    return {product(0, axis), extents[axis], product(axis + 1, rank)};
  }

  bool operator!=(const Dimensions& other) const {
    return !std::equal(extents, extents + rank, other.extents, other.extents + other.rank);
  }

  friend std::ostream& operator<<(std::ostream& out, const Dimensions& dimensions) {
    out << '[';
    for (size_t i = 0; i < dimensions.rank; ++i) out << (i ? ", " : "") << dimensions.extents[i];
    return out << ']';
  }
};

}  // namespace ortact::ort
