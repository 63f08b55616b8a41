// The bias, laid out so that the biases of any run of `lanes` elements of X lie side by side.
#pragma once

#include <algorithm>
#include <memory>

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// Steps through a BiasTable in time with X, which is a cycle of stretches that each have a segment
// of the table. With short planes, one segment spells out whole samples. With long ones, a stretch
// is a plane and its segment one vector of its bias, which a load leaves only near the plane's end.
template <class T>
struct BiasCursor {
  const T *first_end, *last_end, *end;  // of segments
  int64_t segment, stretch, remaining;

  explicit operator bool() const { return end != nullptr; }

  // The biases from here on. Then moves on by `count`, which is at most the table's lanes.
  ORTACT_INLINE const T* take(int64_t count) {
    const T* here = end - std::min(remaining, segment);
    if ((remaining -= count) <= 0) {
      remaining += stretch;
      end = end == last_end ? first_end : end + segment;
    }
    return here;
  }

  // From the start of a channel to that of another, `entries` further on in the table's cycle.
  ORTACT_INLINE void skip(int64_t entries) {
    if (stretch == segment) {
      if ((remaining -= entries) <= 0) remaining += stretch;
    } else if ((end += entries) > last_end) {
      end = first_end;
    }
  }
};

template <class T>
class BiasTable {
 public:
  // Empty if the tensors have no bias.
  HWY_NOINLINE BiasTable(const Tensors& tensors, int64_t lanes) {
    if (!tensors.bias) return;
    const T* bias = static_cast<const T*>(tensors.bias);
    const int64_t channels = tensors.shape.channels, inner = tensors.shape.inner;
    spread_ = std::min(inner, lanes);
    const int64_t period = channels * spread_;
    // Short periods are repeated, so that the cursor seldom wraps around.
    const int64_t least = std::clamp(tensors.shape.size() / 16, lanes, 16 * lanes);
    stretch_ = inner > lanes ? inner : ceil_div(least, period) * period;
    segment_ = inner > lanes ? lanes : stretch_;
    size_ = inner > lanes ? period : stretch_;
    T* const table = new T[size_ + lanes + kBlock];
    table_.reset(table);
    if (spread_ == 1) std::copy_n(bias, channels, table);
    // Whole blocks are stored, and the next channel overwrites the surplus.
    for (int64_t channel = 0; spread_ > 1 && channel < channels; ++channel) {
      for (int64_t i = 0; i < spread_; i += kBlock)
        std::fill_n(table + channel * spread_ + i, kBlock, T(bias[channel]));
    }
    for (int64_t i = period; i < size_ + lanes; i *= 2)
      std::copy_n(table, std::min(i, size_ + lanes - i), table + i);
  }

  // The distance between the biases of neighbouring channels.
  int64_t spread() const { return spread_; }

  BiasCursor<T> at(int64_t index) const {
    if (!table_) return {};
    const T* first_end = table_.get() + segment_;
    return {first_end,
            table_.get() + size_,
            first_end + index / stretch_ * segment_ % size_,
            segment_,
            stretch_,
            stretch_ - index % stretch_};
  }

 private:
  static constexpr int64_t kBlock = HWY_MAX_BYTES / sizeof(T);

  std::unique_ptr<T[]> table_;
  int64_t spread_ = 0, stretch_ = 0, segment_ = 0, size_ = 0;
};

}  // namespace ortact::cpu::ORTACT_ISA
