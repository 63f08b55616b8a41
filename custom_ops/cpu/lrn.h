// LRN and its gradient. The tensor is cut into tiles whose squares fit in the cache. There a
// channel's neighbours lie a fixed distance away and zeros stand for the channels that do not
// exist, so one flat loop serves every layout and window.
#pragma once

#include <cstring>

#include "cpu/tasks.h"
#include "cpu/vec.h"
#include "math/bias.h"
#include "math/lrn_in_double.h"

namespace ortact::cpu::ORTACT_ISA {

// Some columns of some channels of one sample, or several whole samples.
struct LrnTile {
  int64_t sample, samples, channel, channels, column, columns;
};

class LrnTiling {
 public:
  LrnTiling(const LrnJob& job, int64_t element_bytes, int64_t lanes)
      : shape_(job.shape), reach_(job.window.before + job.window.after) {
    const int64_t capacity = kTileBytes / element_bytes;
    const int64_t halo = job.dy ? 2 * reach_ : reach_;
    // Tall enough for the neighbouring tiles' channels to be a small part of the work.
    const int64_t tall = std::min(shape_.channels, 6 * halo + 1);
    const int64_t widest = std::max(capacity / (tall + reach_) / lanes, int64_t{1}) * lanes;
    columns_ = shape_.inner;
    if (columns_ > widest) columns_ = ceil_div(even_part(columns_, widest), lanes) * lanes;
    const int64_t rows = capacity / columns_;
    channels_ = even_part(shape_.channels, std::max(tall, rows - reach_));
    const bool whole = columns_ == shape_.inner && channels_ == shape_.channels;
    samples_ = whole ? std::clamp(rows / (channels_ + reach_), int64_t{1}, shape_.outer) : 1;
    column_tiles_ = ceil_div(shape_.inner, columns_);
    channel_tiles_ = ceil_div(shape_.channels, channels_);
  }

  int64_t count() const {
    return ceil_div(shape_.outer, samples_) * channel_tiles_ * column_tiles_;
  }
  int64_t tile_elements() const { return samples_ * channels_ * columns_; }

  LrnTile tile(int64_t index) const {
    const int64_t column = index % column_tiles_ * columns_;
    const int64_t channel = index / column_tiles_ % channel_tiles_ * channels_;
    const int64_t sample = index / column_tiles_ / channel_tiles_ * samples_;
    return {sample,  std::min(samples_, shape_.outer - sample),
            channel, std::min(channels_, shape_.channels - channel),
            column,  std::min(columns_, shape_.inner - column)};
  }

  // A tile's image in scratch memory has `reach` rows above and below each sample.
  int64_t pitch() const { return columns_; }
  int64_t image_elements() const { return (samples_ * (channels_ + reach_) + reach_) * columns_; }

  // Calls body(index in the tensor, index in the image, count) on each contiguous run of the tile,
  // taken with those of the `above` and `below` neighbouring channels that exist.
  template <class Body>
  ORTACT_INLINE void for_runs(const LrnTile& tile, int64_t above, int64_t below, Body body) const {
    const int64_t first = std::max(tile.channel - above, int64_t{0});
    const int64_t rows = std::min(tile.channel + tile.channels + below, shape_.channels) - first;
    const bool contiguous = columns_ == shape_.inner;
    const int64_t runs = contiguous ? tile.samples : rows;
    const int64_t count = contiguous ? rows * columns_ : tile.columns;
    const int64_t step = contiguous ? shape_.channels * shape_.inner : shape_.inner;
    const int64_t image_step = contiguous ? (channels_ + reach_) * columns_ : columns_;
    const int64_t index = (tile.sample * shape_.channels + first) * shape_.inner + tile.column;
    const int64_t image = (first - tile.channel + reach_) * columns_;
    for (int64_t run = 0; run < runs; ++run)
      body(index + run * step, image + run * image_step, count);
  }

  // Zeroes the image's rows for channels that do not exist, where an earlier tile may have written.
  template <class S>
  void clear_missing_channels(const LrnTile& tile, S* image) const {
    if (channel_tiles_ == 1) return;
    const int64_t above = std::max(reach_ - tile.channel, int64_t{0});
    const int64_t rows = channels_ + 2 * reach_;
    const int64_t below = std::min(reach_ + shape_.channels - tile.channel, rows);
    std::memset(image, 0, above * columns_ * sizeof(S));
    std::memset(image + below * columns_, 0, (rows - below) * columns_ * sizeof(S));
  }

 private:
  static constexpr int64_t kTileBytes = 32 << 10;

  Shape shape_;
  int64_t reach_, samples_, channels_, columns_, column_tiles_, channel_tiles_;
};

template <class T>
class Lrn {
  using S = Arithmetic<T>;
  using V = Vec<S, 2>;

 public:
  explicit Lrn(const LrnJob& job)
      : job_(job),
        x_(static_cast<const T*>(job.x)),
        dy_(static_cast<const T*>(job.dy)),
        y_(static_cast<T*>(job.y)),
        bias_(job),
        formula_(job.window),
        tiling_(job, sizeof(S), V::kLanes) {}

  const LrnTiling& tiling() const { return tiling_; }

  void run(int64_t first_tile, int64_t end_tile) const {
    // The last vector of a run may reach beyond the image.
    const int64_t stride = (ceil_div(tiling_.image_elements(), V::kLanes) + 1) * V::kLanes;
    S* squares = static_cast<S*>(scratch((dy_ ? 3 : 1) * stride * sizeof(S)));
    std::memset(squares, 0, (dy_ ? 2 : 1) * stride * sizeof(S));
    for (int64_t index = first_tile; index < end_tile; ++index) {
      const LrnTile tile = tiling_.tile(index);
      bool covered = false;
      formula_.with_exponent([&](auto exponent) {
        covered = dy_ ? gradient<exponent>(tile, squares, squares + stride, squares + 2 * stride)
                      : forward<exponent>(tile, squares);
      });
      if (!covered) redo_in_double(tile);
    }
  }

 private:
  ORTACT_INLINE V input(int64_t index, int64_t count) const {
    const V x = V::load(x_ + index, count);
    return bias_ ? at_least(x + bias_.template run<V>(index), V(0)) : x;
  }

  // Calls body(index in the tensor, index in the image, elements left in the run) on each vector.
  template <class Body>
  ORTACT_INLINE void for_vectors(const LrnTile& tile, int64_t above, int64_t below,
                                 Body body) const {
    tiling_.for_runs(tile, above, below,
                     [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
                       for (int64_t i = 0; i < count; i += V::kLanes)
                         body(index + i, image + i, count - i);
                     });
  }

  // Two totals halve the chain of additions, and its rounding error.
  ORTACT_INLINE V window_sum(const S* centre, int64_t above, int64_t below) const {
    const int64_t pitch = tiling_.pitch();
    const S *row = centre - above * pitch, *last = centre + below * pitch;
    V even = V::load(last), odd = 0;
    for (; row + pitch < last; row += 2 * pitch) {
      even = even + V::load(row);
      odd = odd + V::load(row + pitch);
    }
    return row < last ? even + (odd + V::load(row)) : even + odd;
  }

  ORTACT_INLINE void square(const LrnTile& tile, int64_t above, int64_t below, S* squares) const {
    tiling_.clear_missing_channels(tile, squares);
    for_vectors(tile, above, below, [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
      const V x = input(index, count);
      (x * x).store(squares + image, count);
    });
  }

  // Both return whether the fast formulas held.
  template <bool kThreeQuarters>
  HWY_NOINLINE bool forward(const LrnTile tile, S* squares) const {
    const Lrn self = *this;  // a local copy stays in registers
    const int64_t before = job_.window.before, after = job_.window.after;
    self.square(tile, before, after, squares);
    math::SumRange<V> range;
    self.for_vectors(tile, 0, 0, [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
      const V sum = self.window_sum(squares + image, before, after);
      range.watch(sum.first(count));
      const V factor = self.formula_.template factor<kThreeQuarters>(sum);
      (self.input(index, count) * factor).store(self.y_ + index, count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  template <bool kThreeQuarters>
  HWY_NOINLINE bool gradient(const LrnTile tile, S* squares, S* coupled, S* direct) const {
    const Lrn self = *this;
    const int64_t before = job_.window.before, after = job_.window.after;
    self.square(tile, before + after, before + after, squares);
    tiling_.clear_missing_channels(tile, coupled);
    math::SumRange<V> range;
    self.for_vectors(
        tile, after, before, [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
          const V sum = self.window_sum(squares + image, before, after);
          range.watch(sum.first(count));
          V own, shared;
          self.formula_.template gradient_terms<kThreeQuarters>(
              sum, V::load(self.x_ + index, count), V::load(self.dy_ + index, count), own, shared);
          own.store(direct + image);
          shared.store(coupled + image, count);
        });
    self.for_vectors(tile, 0, 0, [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
      const V sum = self.window_sum(coupled + image, after, before);
      self.formula_.gradient(V::load(direct + image), V::load(self.x_ + index, count), sum)
          .store(self.y_ + index, count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  HWY_NOINLINE void redo_in_double(const LrnTile& tile) const {
    const auto widen = [](T element) { return double(hwy::ConvertScalarTo<S>(element)); };
    tiling_.for_runs(tile, 0, 0, [&](int64_t index, int64_t, int64_t count) {
      for (int64_t i = index; i < index + count; ++i) {
        V(S(lrn_in_double<T>(job_, i, widen))).store(y_ + i, 1);
      }
    });
  }

  LrnJob job_;
  const T *x_, *dy_;
  T* y_;
  ChannelBias<T> bias_;
  math::LrnFormula<S> formula_;
  LrnTiling tiling_;
};

inline void lrn(const LrnJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    const Lrn<decltype(element)> kernel(job);
    for_ranges(workers, kernel.tiling().count(), kernel.tiling().tile_elements(), 1,
               [&](int64_t begin, int64_t end) { kernel.run(begin, end); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
