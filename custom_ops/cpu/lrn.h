// LRN and its gradient, on tiles that are first widened into scratch memory.
#pragma once

#include "cpu/bias.h"
#include "cpu/lrn_tiling.h"
#include "cpu/tasks.h"
#include "math/lrn_in_double.h"

namespace ortact::cpu::ORTACT_ISA {

// How a window is summed: row by row, the same with masks in a packed tile, or from shared blocks.
enum class Summing { kRows, kPacked, kBlocks };

template <class T>
class Lrn {
  using S = Arithmetic<T>;
  using V = Vec<S, 2>;
  // Unrefined roots need 14 bits for float16, and 12 for bfloat16.
  using Forward = Vec<S, 2, std::is_same_v<T, hwy::bfloat16_t> || (sizeof(T) == 2 && kIsAvx512)>;

 public:
  static constexpr int kLanes = V::kLanes;

  explicit Lrn(const LrnJob& job)
      : job_(job),
        x_(static_cast<const T*>(job.x)),
        dy_(static_cast<const T*>(job.dy)),
        y_(static_cast<T*>(job.y)),
        formula_(job.window),
        tiling_(job, sizeof(S), V::kLanes),
        block_(block_rows(job.window.before + job.window.after + 1)) {}

  const LrnTiling& tiling() const { return tiling_; }

  void run(const BiasTable<T>& bias, int64_t first_tile, int64_t end_tile) const {
    // The last vector of a run may reach beyond the image.
    const int64_t stride = (ceil_div(tiling_.image_elements(), V::kLanes) + 1) * V::kLanes;
    const int64_t images = dy_ ? 3 : 1;
    S* x = static_cast<S*>(scratch((images + (block_ > 0)) * stride * sizeof(S)));
    S* blocks = x + images * stride;
    std::memset(x, 0, (dy_ ? 2 : 1) * stride * sizeof(S));
    LrnTile next = tiling_.tile(first_tile);
    for (int64_t index = first_tile; index < end_tile; ++index) {
      const LrnTile tile = std::exchange(next, tiling_.tile(index + 1));
      // Fetching the next tile meanwhile keeps the memory busy during the arithmetic.
      const int64_t ahead = tiling_.origin(next) - tiling_.origin(tile);
      widen(tile, bias, x);
      bool covered = false;
      const auto compute = [&](auto exponent, auto way) {
        covered = dy_ ? gradient<exponent, way>(tile, ahead, x, x + stride, x + 2 * stride, blocks)
                      : forward<exponent, way>(tile, ahead, x, blocks);
      };
      formula_.with_exponent([&](auto exponent) {
        if (tiling_.is_packed()) return compute(exponent, Way<Summing::kPacked>{});
        block_ ? compute(exponent, Way<Summing::kBlocks>{})
               : compute(exponent, Way<Summing::kRows>{});
      });
      if (!covered) redo_in_double(tile);
    }
  }

 private:
  template <Summing kWay>
  using Way = std::integral_constant<Summing, kWay>;

  // One vector's place in the tensor and in the image, and the elements left in its run. In a
  // packed tile, `offsets` are those of the lanes within their samples.
  struct Place {
    int64_t index, image, count;
    V offsets;
  };

  template <Summing kWay, class Body>
  ORTACT_INLINE void for_vectors(const LrnTile& tile, int64_t above, int64_t below,
                                 Body body) const {
    constexpr bool kPacked = kWay == Summing::kPacked;
    const int64_t sample = job_.shape.channels * job_.shape.inner;
    const auto wrap = [&](V v) ORTACT_LAMBDA { return select(v < sample, v, v - sample); };
    V offsets = V::lane_numbers();
    for (int64_t i = 0; kPacked && i < V::kLanes; i += sample) offsets = wrap(offsets);
    const V step = kPacked ? V::kLanes % sample : 0;
    tiling_.for_runs(tile, above, below,
                     [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
                       for (int64_t i = 0; i < count; i += V::kLanes) {
                         body(Place{index + i, image + i, count - i, offsets});
                         if (kPacked) offsets = wrap(offsets + step);
                       }
                     });
  }

  static constexpr int64_t kLongWindow = 12;

  static constexpr auto kAdd = [](V v, V total) ORTACT_LAMBDA { return v + total; };
  static constexpr auto kAddSquare = [](V v, V total)
                                         ORTACT_LAMBDA { return mul_add(v, v, total); };

  // Long windows share the sums of blocks of this many rows, and so cost the root of their size.
  int64_t block_rows(int64_t size) const {
    return size < kLongWindow || tiling_.is_packed() ? 0 : int64_t(std::sqrt(size));
  }

  // Sums the block that begins at each element of the tile's rows, and of their neighbours.
  template <class Add>
  HWY_NOINLINE void sum_blocks(const LrnTile& tile, int64_t above, int64_t below, const S* image,
                               S* blocks, Add add) const {
    const int64_t pitch = tiling_.pitch(), length = block_ * pitch;
    const auto [begin, end] = tiling_.image_range(tile, above, below);
    for (int64_t i = begin; i < end - length + pitch; i += V::kLanes) {
      V total = 0;
      for (int64_t row = i; row != i + length; row += pitch)
        total = add(V::load(image + row), total);
      total.store(blocks + i);
    }
  }

  // add(term, total) takes in each term, but `own` may stand for the centre's. Two totals halve
  // the chain of additions, and its rounding error.
  template <Summing kWay, class Add>
  ORTACT_INLINE V window_sum(const S* image, const S* blocks, const Place& at, int64_t above,
                             int64_t below, V own, Add add) const {
    const int64_t pitch = tiling_.pitch();
    if constexpr (kWay == Summing::kBlocks) {
      const int64_t length = block_ * pitch, end = at.image + (below + 1) * pitch;
      V whole = 0, rest = 0;
      int64_t i = at.image - above * pitch;
      for (; i + length <= end; i += length) whole = whole + V::load(blocks + i);
      for (; i != end; i += pitch) rest = add(V::load(image + i), rest);
      return whole + rest;
    }
    constexpr bool kPacked = kWay == Summing::kPacked;
    const S* centre = image + at.image;
    const V step = pitch;
    V upper = own, least_offset = 0;
    for (const S* row = centre; row != centre - above * pitch;) {
      const V total = add(V::load(row -= pitch), upper);
      upper = kPacked ? select(at.offsets >= (least_offset = least_offset + step), total, upper)
                      : total;
    }
    V lower = 0, end_offset = job_.shape.channels * pitch;
    for (const S* row = centre; row != centre + below * pitch;) {
      const V total = add(V::load(row += pitch), lower);
      lower = kPacked ? select(at.offsets < (end_offset = end_offset - step), total, lower) : total;
    }
    return upper + lower;
  }

  template <Summing kWay>
  ORTACT_INLINE V sum_of_squares(const S* x, const S* blocks, const Place& at) const {
    const V own = V::load(x + at.image);
    return window_sum<kWay>(x, blocks, at, job_.window.before, job_.window.after, own * own,
                            kAddSquare);
  }

  HWY_NOINLINE void widen(const LrnTile& tile, const BiasTable<T>& table, S* to) const {
    const int64_t before = job_.window.before, after = job_.window.after;
    const T* x = x_;
    const bool has_bias = job_.bias;
    tiling_.clear_missing_channels(tile, to);
    tiling_.for_runs(tile, dy_ ? before + after : before, dy_ ? before + after : after,
                     [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
                       BiasCursor<T> bias = table.at(index);
                       for (int64_t i = 0; i < count; i += V::kLanes) {
                         V v = V::load(x + index + i, count - i);
                         if (has_bias) v = at_least(v + bias.template take<V>(), 0);
                         v.store(to + image + i, count - i);
                       }
                     });
  }

  // Both return whether the fast formulas held.
  template <bool kThreeQuarters, Summing kWay>
  HWY_NOINLINE bool forward(const LrnTile tile, int64_t ahead, const S* x, S* blocks) const {
    if (kWay == Summing::kBlocks)
      sum_blocks(tile, job_.window.before, job_.window.after, x, blocks, kAddSquare);
    const Lrn self = *this;  // a local copy stays in registers
    math::SumRange<V> range;
    self.for_vectors<kWay>(tile, 0, 0, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.x_ + at.index, ahead);
      V::prefetch(self.y_ + at.index, ahead);
      const V sum = self.sum_of_squares<kWay>(x, blocks, at);
      range.watch(sum.first(at.count));
      const V factor(self.formula_.template factor<kThreeQuarters>(Forward(sum)));
      (V::load(x + at.image) * factor).store(self.y_ + at.index, at.count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  template <bool kThreeQuarters, Summing kWay>
  HWY_NOINLINE bool gradient(const LrnTile tile, int64_t ahead, const S* x, S* coupled, S* direct,
                             S* blocks) const {
    const Lrn self = *this;
    const int64_t before = job_.window.before, after = job_.window.after;
    tiling_.clear_missing_channels(tile, coupled);
    if (kWay == Summing::kBlocks) {
      const int64_t up = std::min(after, tile.channel);
      const int64_t down = std::min(before, job_.shape.channels - tile.channel - tile.channels);
      sum_blocks(tile, up + before, down + after, x, blocks, kAddSquare);
    }
    math::SumRange<V> range;
    self.for_vectors<kWay>(tile, after, before, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.x_ + at.index, ahead);
      V::prefetch(self.dy_ + at.index, ahead);
      const V sum = self.sum_of_squares<kWay>(x, blocks, at);
      range.watch(sum.first(at.count));
      V own, shared;
      self.formula_.template gradient_terms<kThreeQuarters>(
          sum, V::load(x + at.image), V::load(self.dy_ + at.index, at.count), own, shared);
      own.store(direct + at.image);
      shared.store(coupled + at.image, at.count);
    });
    if (kWay == Summing::kBlocks) sum_blocks(tile, after, before, coupled, blocks, kAdd);
    self.for_vectors<kWay>(tile, 0, 0, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.y_ + at.index, ahead);
      const V sum = self.window_sum<kWay>(coupled, blocks, at, after, before,
                                          V::load(coupled + at.image), kAdd);
      self.formula_.gradient(V::load(direct + at.image), V::load(x + at.image), sum)
          .store(self.y_ + at.index, at.count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  HWY_NOINLINE void redo_in_double(const LrnTile& tile) const {
    const auto to_double = [](T element) { return double(hwy::ConvertScalarTo<S>(element)); };
    tiling_.for_runs(tile, 0, 0, [&](int64_t index, int64_t, int64_t count) {
      for (int64_t i = index; i < index + count; ++i) {
        V(S(lrn_in_double<T>(job_, i, to_double))).store(y_ + i, 1);
      }
    });
  }

  LrnJob job_;
  const T *x_, *dy_;
  T* y_;
  math::LrnFormula<S> formula_;
  LrnTiling tiling_;
  int64_t block_;  // 0 if windows add up their own rows
};

inline void lrn(const LrnJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    const Lrn<decltype(element)> kernel(job);
    const BiasTable<decltype(element)> bias(job, kernel.kLanes);
    for_ranges(workers, kernel.tiling().count(), kernel.tiling().tile_elements(), 1,
               [&](int64_t begin, int64_t end) { kernel.run(bias, begin, end); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
