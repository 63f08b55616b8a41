// The gradient of any MaxPool, on X seen as [outer, rows, columns, inner]. A band of rows is copied
// into a padded image, vectors find the winner of a window at every column, and the windows that
// exist add their dY to a second image.
#pragma once

#include <atomic>

#include "cpu/halving_pool.h"
#include "cpu/small_planes.h"
#include "cpu/tasks.h"
#include "cpu/vec.h"
#include "math/maximum.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
class MaxPoolGrad {
  using S = Arithmetic<T>;
  using V = Vec<S>;

 public:
  explicit MaxPoolGrad(const MaxPoolJob& job)
      : job_(job),
        line_(job.columns.size * job.inner),
        pitch_((job.columns.size + 2 * job.columns.kernel) * job.inner),
        band_(int(std::clamp<int64_t>(
            std::max<int64_t>(kBandElements / pitch_, 8 * job.rows.kernel), 1, job.rows.size))),
        bands_(ceil_div(job.rows.size, band_)) {}

  int64_t tiles() const { return job_.outer * bands_; }
  int64_t tile_elements() const { return band_ * line_; }

  HWY_NOINLINE void run(int64_t first_tile, int64_t end_tile) const {
    const int64_t image = (band_ + 2 * job_.rows.kernel) * pitch_ + V::kLanes;
    S* values = static_cast<S*>(scratch((2 * image + pitch_ + V::kLanes) * sizeof(S)));
    std::fill_n(values, image, -INFINITY);
    std::fill_n(values + image, image, 0);
    int64_t distances[kMostPlaces];
    for (int i = 0, width = job_.columns.kernel; i < job_.rows.kernel * width; ++i) {
      distances[i] = i / width * pitch_ + i % width * job_.inner;
    }
    for (int64_t tile = first_tile; tile < end_tile; ++tile) {
      process(tile / bands_, int(tile % bands_) * band_, values, values + image, values + 2 * image,
              distances);
    }
  }

 private:
  static constexpr int64_t kBandElements = 4096, kMostPlaces = 32 * 32;

  ORTACT_INLINE void process(int64_t plane, int begin, S* values, S* totals, S* winners,
                             const int64_t* distances) const {
    const MaxPoolJob job = job_;  // a local copy stays in registers
    const math::PoolAxis &rows = job.rows, &columns = job.columns;
    const int64_t line = line_, pitch = pitch_, inner = job.inner;
    const int end = std::min(begin + band_, rows.size);
    const auto in_image = [&](int row) { return (row - begin + rows.kernel) * pitch; };
    const auto for_vectors = [&](int first, int last, auto body) ORTACT_LAMBDA {
      for (int row = first; row < last; ++row) {
        const int64_t index = (plane * rows.size + row) * line;
        const int64_t image = in_image(row) + columns.pad * inner;
        for (int64_t i = 0; i < line; i += V::kLanes) body(index + i, image + i, line - i);
      }
    };

    for_vectors(std::max(begin - rows.kernel + 1, 0), std::min(end + rows.kernel - 1, rows.size),
                [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
                  V::load(static_cast<const T*>(job.x) + index, count).store(values + image, count);
                  V(0).store(totals + image);
                });
    const int windows = columns.end_window(columns.size);
    const int64_t step = columns.stride.value() * inner;
    for (int window = rows.first_window(begin); window < rows.end_window(end); ++window) {
      const int top = std::max(rows.start(window), 0);
      const int height = std::min(rows.start(window) + rows.kernel, rows.size) - top;
      const auto find_winners = [&](int64_t first, int64_t last) ORTACT_LAMBDA {
        for (int64_t i = first; i < last; i += V::kLanes) {
          find_winner(values + in_image(top) + i, height).store(winners + i);
        }
      };
      if (inner < V::kLanes) find_winners(0, (windows - 1) * step + inner);
      const T* dy =
          static_cast<const T*>(job.dy) + (plane * rows.windows + window) * columns.windows * inner;
      S* total = totals + in_image(top);
      for (int64_t w = 0, at = 0; w < windows; ++w, at += step) {
        if (inner >= V::kLanes) find_winners(at, at + inner);
        // Where all is −∞, the padding must not win.
        const int64_t first_inside = std::max<int64_t>(columns.pad * inner - at, 0);
        const auto add = [&](int64_t i) ORTACT_LAMBDA {
          total[i + std::max(distances[int(winners[i])], first_inside)] +=
              hwy::ConvertScalarTo<S>(*dy++);
        };
        add(at);
        for (int64_t i = at + 1; i < at + inner; ++i) add(i);
      }
    }
    for_vectors(begin, end, [&](int64_t index, int64_t image, int64_t count) ORTACT_LAMBDA {
      V::load(totals + image).store(static_cast<T*>(job.y) + index, count);
    });
  }

  // Each lane's winning place, counted from `corner` along the window's rows.
  ORTACT_INLINE V find_winner(const S* corner, int height) const {
    V best = -INFINITY, winner = 0, place = 0;
    for (int64_t row = 0; row < height * pitch_; row += pitch_) {
      for (int64_t at = row; at < row + job_.columns.kernel * job_.inner; at += job_.inner) {
        math::challenge(V::load(corner + at), place, best, winner);
        place = place + 1;
      }
    }
    return winner;
  }

  MaxPoolJob job_;
  int64_t line_, pitch_;
  int band_;
  int64_t bands_;
};

// Returns whether it did the job: not for other pools, nor if X may hold a NaN.
template <class T, int kSide>
bool halving_pool_grad(const MaxPoolJob& job, const Workers& workers) {
  for (const math::PoolAxis& axis : {job.rows, job.columns})
    if (axis.kernel != kSide || axis.stride.value() != 2 || axis.pad > 1) return false;
  const auto run = [&](const auto& kernel) -> bool {
    std::atomic<bool> is_valid = true;
    for_ranges(workers, kernel.tiles(), kernel.tile_elements(), 1, [&](int64_t begin, int64_t end) {
      if (is_valid && !kernel.run(begin, end)) is_valid = false;
    });
    return is_valid;
  };
  if (const SmallPlanesGrad<T, kSide> small(job); small.is_suitable()) return run(small);
  if (WindowSteps<Arithmetic<T>, kSide>::windows_per_step(job.inner) <= 1)
    return run(HalvingPoolGrad<T, kSide, ChannelSteps>(job));
  if constexpr (kHasQuickPick) return run(HalvingPoolGrad<T, kSide, WindowSteps>(job));
  return false;
}

inline void maxpool_grad(const MaxPoolJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    if (halving_pool_grad<T, 2>(job, workers) || halving_pool_grad<T, 3>(job, workers)) return;
    const MaxPoolGrad<T> kernel(job);
    for_ranges(workers, kernel.tiles(), kernel.tile_elements(), 1,
               [&](int64_t begin, int64_t end) { kernel.run(begin, end); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
