// The bias, as vectors that keep step with X.
#pragma once

#include <algorithm>
#include <memory>

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// Where widening is emulated, it is done once beforehand.
template <class T>
using BiasEntry = std::conditional_t<std::is_same_v<T, hwy::float16_t> && !kHasFloat16, float, T>;

// A place in a cycle of entries, each of which is the bias of `run` neighbouring elements of X.
template <class T>
struct BiasCursor {
  const BiasEntry<T>* entries;
  int64_t size, run;
  int64_t loadable;  // before this position, the entries are a vector's biases as they lie
  int64_t position, remaining;  // of the run

  explicit operator bool() const { return entries != nullptr; }

  // The biases of the next `count` elements, in the lanes of V::load or V::load_unordered.
  template <class V, bool kUnordered = false>
  ORTACT_INLINE V take(int64_t count = V::kLanes) {
    if (position < loadable) {
      const BiasEntry<T>* from = entries + position;
      skip(count);
      return kUnordered ? V::load_unordered(from) : V::load(from);
    }
    const V lanes = kUnordered ? V::template unordered_lane_numbers<T>() : V::lane_numbers();
    V biases = entry();
    for (; remaining <= count; remaining += run) {
      skip(1);
      biases = select(lanes < remaining, biases, V(entry()));
    }
    remaining -= count;
    return biases;
  }

  // Moves on by at most one cycle.
  ORTACT_INLINE void skip(int64_t count) {
    if (HWY_UNLIKELY((position += count) >= size)) position -= size;
  }

  // The same place in a later channel of this sample.
  ORTACT_INLINE BiasCursor operator+(int64_t count) const {
    return {entries, size, run, loadable, position + count, remaining};
  }

 private:
  ORTACT_INLINE auto entry() const {
    return hwy::ConvertScalarTo<Arithmetic<T>>(entries[position]);
  }
};

// The entries are the bias itself, or spell out the biases of a small sample's elements.
template <class T>
class BiasTable {
  using Entry = BiasEntry<T>;

 public:
  // Empty if the tensors have no bias. No cursor takes more than `lanes` biases at once.
  HWY_NOINLINE BiasTable(const Tensors& tensors, int64_t lanes) {
    if (!tensors.bias) return;
    const auto [outer, channels, inner] = tensors.shape;
    const Entry* bias = as_entries(static_cast<const T*>(tensors.bias), channels);
    const int64_t sample = channels * inner;
    // The runs that a cursor would meet one by one: planes, or the channels at a sample's end.
    const int64_t runs = outer * (inner == 1 ? lanes : channels);
    if (inner > lanes || sample > std::min(kMostSpelled, runs * kRunCost)) {
      start_ = {bias, channels, inner, inner == 1 ? channels - lanes + 1 : 0, 0, inner};
      return;
    }
    // Short samples are repeated, so that the cursor seldom wraps around.
    const int64_t least = std::clamp(tensors.shape.size() / 16, lanes, 16 * lanes);
    const int64_t size = ceil_div(least, sample) * sample;
    Entry* const table = new Entry[size + lanes + kBlock];
    if (inner == 1) std::copy_n(bias, channels, table);
    // Whole blocks are stored, and the next channel overwrites the surplus.
    for (int64_t channel = 0; inner > 1 && channel < channels; ++channel) {
      const auto block = hn::Set(Raw(), hwy::BitCastScalar<hn::TFromD<Raw>>(bias[channel]));
      auto* const plane = reinterpret_cast<hn::TFromD<Raw>*>(table + channel * inner);
      for (int64_t i = 0; i < inner; i += kBlock) hn::StoreU(block, Raw(), plane + i);
    }
    for (int64_t i = sample; i < size + lanes; i *= 2)
      std::copy_n(table, std::min(i, size + lanes - i), table + i);
    owned_.reset(table);
    start_ = {table, size, 1, size, 0, 1};
  }

  // The entries between elements of X that are `distance` apart, a whole number of planes.
  int64_t entries_in(int64_t distance) const { return start_ ? distance / start_.run : 0; }

  BiasCursor<T> at(int64_t index) const {
    if (!start_) return {};
    BiasCursor<T> cursor = start_ + index / start_.run % start_.size;
    cursor.remaining -= index % start_.run;
    return cursor;
  }

 private:
  using Raw = hn::ScalableTag<hwy::MakeUnsigned<Entry>>;

  static constexpr int64_t kBlock = HWY_MAX_LANES_D(Raw);
  static constexpr int64_t kMostSpelled = (128 << 10) / sizeof(Entry);
  static constexpr int64_t kRunCost = 16;  // in elements that are spelled out

  const Entry* as_entries(const T* bias, int64_t channels) {
    if constexpr (std::is_same_v<Entry, T>) {
      return bias;
    } else {
      using V = Vec<Entry>;
      owned_.reset(new Entry[channels]);
      for (int64_t i = 0; i < channels; i += V::kLanes)
        V::load(bias + i, channels - i).store(owned_.get() + i, channels - i);
      return owned_.get();
    }
  }

  std::unique_ptr<Entry[]> owned_;
  BiasCursor<T> start_ = {};
};

}  // namespace ortact::cpu::ORTACT_ISA
