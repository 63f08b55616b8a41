// LRN and its gradient, on tiles that are first widened into scratch memory.
#pragma once

#include <optional>

#include "cpu/bias.h"
#include "cpu/lrn_tiling.h"
#include "cpu/lrn_windows.h"
#include "cpu/tasks.h"
#include "math/lrn_in_double.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
class Lrn {
  using S = Arithmetic<T>;
  using V = Vec<S, 2>;
  using Wide = Vec<double, 4>;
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
        wide_formula_(wide_formula_for(job)),
        tiling_(job, sizeof(S), V::kLanes, wide_formula_ ? kLongWideWindow : kLongWindow) {}

  const LrnTiling& tiling() const { return tiling_; }

  void run(const BiasTable<T>& bias, int64_t first_tile, int64_t end_tile) const {
    // The last vector of a run may reach beyond the image.
    const int64_t stride = (ceil_div(tiling_.image_elements(), V::kLanes) + 1) * V::kLanes;
    const int64_t images = dy_ ? 3 : 1;
    const int64_t block_bytes = tiling_.block_rows() ? sizeof(double) : 0;
    S* x = static_cast<S*>(scratch((images * sizeof(S) + block_bytes) * stride));
    void* blocks = x + images * stride;
    std::memset(x, 0, (dy_ ? 2 : 1) * stride * sizeof(S));
    LrnTile next = tiling_.tile(first_tile);
    for (int64_t index = first_tile; index < end_tile; ++index) {
      const LrnTile tile = std::exchange(next, tiling_.tile(index + 1));
      // Fetching the next tile meanwhile keeps the memory busy during the arithmetic.
      const int64_t ahead = tiling_.origin(next) - tiling_.origin(tile);
      widen(tile, bias, x);
      bool covered = false;
      with_form([&](auto exponent, auto way, auto sum) {
        using W = decltype(sum);
        covered =
            dy_ ? gradient<exponent, way, W>(tile, ahead, x, x + stride, x + 2 * stride, blocks)
                : forward<exponent, way, W>(tile, ahead, x, blocks);
      });
      if (!covered) redo_in_double(tile);
    }
  }

 private:
  template <Summing kWay>
  using Way = std::integral_constant<Summing, kWay>;

  // Half types do not need wider sums, and double has none.
  static constexpr bool kCanWiden = std::is_same_v<T, float>;
  // Blocks pay sooner for wide sums, which convert each row that they read.
  static constexpr int64_t kLongWindow = 12, kLongWideWindow = 9;

  // Empty unless the sums must be wide.
  static std::optional<math::LrnFormula<double>> wide_formula_for(const LrnJob& job) {
    if (!kCanWiden || !job.outgrows_float(4.5)) return std::nullopt;
    return math::LrnFormula<double>(job.window);
  }

  // Calls body(kThreeQuarters, the way of summing, a vector of the sums' type).
  template <class Body>
  void with_form(Body body) const {
    formula_.with_exponent([&](auto exponent) {
      const auto choose_way = [&](auto sum) {
        if (tiling_.is_packed()) return body(exponent, Way<Summing::kPacked>{}, sum);
        tiling_.block_rows() ? body(exponent, Way<Summing::kBlocks>{}, sum)
                             : body(exponent, Way<Summing::kRows>{}, sum);
      };
      if constexpr (kCanWiden) {
        if (wide_formula_) return choose_way(Wide(0));
      }
      choose_way(V(0));
    });
  }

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
    const int64_t sample = tiling_.sample_elements();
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
  template <bool kThreeQuarters, Summing kWay, class W>
  HWY_NOINLINE bool forward(const LrnTile tile, int64_t ahead, const S* x, void* blocks) const {
    const WindowSums<S, W, kWay, true> squares(tiling_, x, blocks, job_.window.before,
                                               job_.window.after);
    squares.prepare(tiling_.image_range(tile, 0, 0));
    const Lrn self = *this;  // a local copy stays in registers
    math::SumRange<V> range;
    self.for_vectors<kWay>(tile, 0, 0, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.x_ + at.index, ahead);
      V::prefetch(self.y_ + at.index, ahead);
      const V sum(squares.around(at.image, W(at.offsets)));
      range.watch(sum.first(at.count));
      const V factor(self.formula_.template factor<kThreeQuarters>(Forward(sum)));
      (V::load(x + at.image) * factor).store(self.y_ + at.index, at.count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  template <bool kThreeQuarters, Summing kWay, class W>
  HWY_NOINLINE bool gradient(const LrnTile tile, int64_t ahead, const S* x, S* coupled, S* direct,
                             void* blocks) const {
    const Lrn self = *this;
    const int64_t before = job_.window.before, after = job_.window.after;
    tiling_.clear_missing_channels(tile, coupled);
    const WindowSums<S, W, kWay, true> squares(tiling_, x, blocks, before, after);
    squares.prepare(tiling_.image_range(tile, after, before));
    math::SumRange<V> range;
    self.for_vectors<kWay>(tile, after, before, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.x_ + at.index, ahead);
      V::prefetch(self.dy_ + at.index, ahead);
      const W wide_sum = squares.around(at.image, W(at.offsets));
      const V sum(wide_sum);
      range.watch(sum.first(at.count));
      V own, shared;
      self.formula_.template gradient_terms<kThreeQuarters>(
          sum, V::load(x + at.image), V::load(self.dy_ + at.index, at.count), own, shared);
      if constexpr (!std::is_same_v<W, V>) shared = self.corrected(shared, sum, wide_sum);
      own.store(direct + at.image);
      shared.store(coupled + at.image, at.count);
    });
    // A short window's few terms can do without a wide sum.
    using Total = std::conditional_t<kWay == Summing::kRows, V, W>;
    const WindowSums<S, Total, kWay, false> terms(tiling_, coupled, blocks, after, before);
    terms.prepare(tiling_.image_range(tile, 0, 0));
    self.for_vectors<kWay>(tile, 0, 0, [&](const Place& at) ORTACT_LAMBDA {
      V::prefetch(self.y_ + at.index, ahead);
      const V sum(terms.around(at.image, Total(at.offsets)));
      self.formula_.gradient(V::load(direct + at.image), V::load(x + at.image), sum)
          .store(self.y_ + at.index, at.count);
    });
    return formula_.covers(range.lowest.lowest(), range.highest.highest());
  }

  // A coupled term is proportional to m^−(beta + 1). This undoes m's rounding, to first order.
  ORTACT_INLINE V corrected(V coupled, V sum, Wide wide_sum) const {
    const V m = formula_.denominator(sum);
    const V excess(Wide(m) - wide_formula_->denominator(wide_sum));
    const V change = excess * reciprocal_estimate(m) * (job_.window.beta + 1);
    // An infinite term must not turn into NaN.
    return select(abs(coupled) < INFINITY, mul_add(coupled, change, coupled), coupled);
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
  std::optional<math::LrnFormula<double>> wide_formula_;
  LrnTiling tiling_;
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
