// The gradient of the usual MaxPool, with a stride of 2 and a side of 2 or 3, in one pass. A window
// completes the 2 × 2 block at its corner, and carries the rest to the right and downwards.
#pragma once

#include "cpu/backend.h"
#include "cpu/knockout.h"
#include "cpu/pool_steps.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T, int kSide, template <class, int> class Steps>
class HalvingPoolGrad {
  using S = Arithmetic<T>;
  using V = Vec<S>;
  using Step = typename Steps<S, kSide>::Step;

 public:
  explicit HalvingPoolGrad(const MaxPoolJob& job)
      : job_(job),
        steps_(job),
        line_(job.columns.size * job.inner),
        dy_line_(job.columns.windows * job.inner),
        blocks_(ceil_div(job.rows.size + job.rows.pad, 2)),
        band_(even_part(blocks_, std::max<int64_t>(kBandElements / (2 * line_), kLeastBand))),
        bands_(ceil_div(blocks_, band_)) {
    // The next band is fetched meanwhile, or one several planes on if they are small.
    const int64_t planes = ceil_div(kBandElements, job.rows.size * line_);
    ahead_ = (bands_ > 1 ? 2 * band_ : planes * job.rows.size) * line_;
    dy_ahead_ = (bands_ > 1 ? band_ : planes * job.rows.windows) * dy_line_;
  }

  int64_t tiles() const { return job_.outer * bands_; }
  int64_t tile_elements() const { return 2 * band_ * line_; }

  // Returns false, with the result unfinished, if X may hold a NaN.
  HWY_NOINLINE bool run(int64_t begin, int64_t end) const {
    const math::PoolAxis& rows = job_.rows;
    const int64_t chain_size = kSide == 3 ? 2 * band_ : 0, carried = steps_.chains() * chain_size;
    V* const rightwards = static_cast<V*>(scratch(carried * sizeof(V)));
    V total = 0;
    int64_t plane = begin / bands_, block = begin % bands_ * band_;
    for (int64_t index = begin; index < end; ++index) {
      // Windows of side 3 reach into the band from above.
      const int64_t first = std::max<int64_t>(block - (kSide - 2), 0);
      const int64_t last = std::min(block + band_, blocks_);
      const Band band{static_cast<const T*>(job_.x) + plane * rows.size * line_,
                      static_cast<const T*>(job_.dy) + (plane * rows.windows + first) * dy_line_,
                      static_cast<T*>(job_.y) + plane * rows.size * line_,
                      (2 * first - rows.pad) * line_,
                      last - first,
                      rows.windows - first,
                      std::max<int64_t>(2 * block - rows.pad, 0) * line_};
      int64_t done = 0;  // each chain's leftmost step comes before all other steps
      steps_.for_each([&](const Step& step, int64_t chain) ORTACT_LAMBDA {
        total = total + walk_down(band, step, rightwards + chain * chain_size, done++ == chain);
      });
      if ((block = last) == blocks_) block = 0, ++plane;
    }
    return !total.has_nan();
  }

 private:
  static constexpr int64_t kBandElements = 8192 / sizeof(T);
  // With a side of 3, each band repeats a row of windows.
  static constexpr int64_t kLeastBand = kSide == 3 ? 4 : 1;

  // Some rows of blocks. Rows of X are told by their distance from the start of the plane.
  struct Band {
    const T *x, *dy;
    T* y;
    int64_t top, blocks, windows;  // where the walk starts, and how far each of the two goes
    int64_t first_written;
  };

  // The first of the rows' first maxima is the window's. Returns the sum of the candidates,
  // which is NaN if one of them is.
  ORTACT_INLINE V walk_down(const Band band, const Step step, V* rightwards,
                            bool is_leftmost) const {
    using Round = Knockout<V, kSide>;
    const int64_t line = line_, dy_line = dy_line_, ahead = ahead_, dy_ahead = dy_ahead_;
    const int64_t last_row = (job_.rows.size - 1) * line;
    const T* const x_end = static_cast<const T*>(job_.x) + job_.shape.size();
    const T* const dy_end =
        static_cast<const T*>(job_.dy) + job_.outer * job_.rows.windows * dy_line;
    V total = 0;
    const auto read = [&](int64_t row) ORTACT_LAMBDA {
      const T* from = band.x + std::min(row, last_row);
      step.prefetch(from, ahead);
      V candidates[kSide];
      step.load(from, x_end, candidates);
      total = total + (candidates[0] + candidates[1]);
      return Round(candidates);
    };
    const auto write = [&](int64_t row, const Round& round, V upstream) ORTACT_LAMBDA {
      if (HWY_UNLIKELY(row < band.first_written || row > last_row)) return;
      V shares[kSide];
      round.share(upstream, shares);
      if constexpr (kSide == 3) {
        shares[0] = shares[0] + step.from_the_left(is_leftmost ? V(0) : *rightwards, shares[2]);
        *rightwards++ = shares[2];
      }
      step.prefetch(band.y + row, ahead);
      step.store(shares[0], shares[1], band.y + row);
    };

    const T* dy = band.dy;
    int64_t top = band.top;
    V downwards = 0;
    Round rows[kSide];
    if constexpr (kSide == 3) rows[2] = read(std::max<int64_t>(top, 0));
    for (int64_t block = 0; block < band.blocks; ++block, top += 2 * line, dy += dy_line) {
      rows[0] = kSide == 3 ? rows[kSide - 1] : read(std::max<int64_t>(top, 0));
      V leaders[kSide] = {rows[0].best()}, shares[kSide];
      ORTACT_UNROLL
      for (int i = 1; i < kSide; ++i) leaders[i] = (rows[i] = read(top + i * line)).best();
      V::prefetch(dy, step.window + dy_ahead);
      Round(leaders).share(HWY_LIKELY(block < band.windows) ? step.load_dy(dy, dy_end) : V(0),
                           shares);
      if (HWY_UNLIKELY(top < 0)) shares[1] = shares[1] + shares[0];  // the padding copied that row
      if constexpr (kSide == 3) shares[0] = shares[0] + std::exchange(downwards, shares[2]);
      write(top, rows[0], shares[0]);
      write(top + line, rows[1], shares[1]);
    }
    return total;
  }

  const MaxPoolJob& job_;
  Steps<S, kSide> steps_;
  int64_t line_, dy_line_;
  int64_t blocks_, band_, bands_;  // rows of blocks in a plane and in a band; bands in a plane
  int64_t ahead_, dy_ahead_;
};

}  // namespace ortact::cpu::ORTACT_ISA
