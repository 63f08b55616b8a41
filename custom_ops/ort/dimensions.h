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

  // The position of the rows in a batch of images, whose channels are on `axis`.
  size_t row_position(int64_t axis) const {
    if (rank != 4) refuse("the input must have rank 4, not shape ", *this);
    if (position(axis) % 2 == 0)
      refuse("attribute 'axis' must be the second or the last, not ", axis);
    return position(axis) == 1 ? 2 : 1;
  }

  Image as_image(size_t rows) const {
    return {product(0, rows), extents[rows], extents[rows + 1], product(rows + 2, rank)};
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
