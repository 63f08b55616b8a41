// The usual pools, with a stride of two. They cut the image into cells of 2×2, each the corner of
// one window. A thread walks down a column of cells, and needs no shared memory.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pack.cuh"
#include "math/maximum.h"

namespace ortact::cuda {

inline constexpr int kCellThreads = 128, kLargestTeam = 4;

// Threads count through [outer, bands, slices, columns, team]. A team has neighbouring packs of one
// pixel, and the slices have the rest.
struct CellPlan {
  math::SmallDivisor bands, slices, columns, team;
  int band_rows, items;
};

// Each lane's largest element so far, and its offset in the image.
template <class T, int kLanes>
struct Leaders {
  Value<T> best[kLanes];
  int place[kLanes];

  ORTACT_MATH void challenge(const Leaders& later) {
    unrolled<kLanes>(
        [&](int k) { math::challenge(later.best[k], later.place[k], best[k], place[k]); });
  }
};

// A window of three reaches into the cells below and to the right. With kShared, the previous team
// has the window on the left; each warp's first team then only repeats the previous warp's last.
template <class T, int kLanes, int kKernel, bool kShared>
__global__ void __launch_bounds__(kCellThreads)
    maxpool_cells(const __grid_constant__ MaxPoolJob job, const __grid_constant__ CellPlan plan) {
  using P = Pack<T, kLanes>;
  using V = Value<T>;
  constexpr int kWindows = kKernel - 1, kFound = kShared ? 1 : kWindows;  // the own one first
  const int height = job.rows.size, width = job.columns.size, inner = int(job.inner);
  const int thread = int(thread_index()), ghosts = kShared ? plan.team.value() : 0;
  const int wanted = thread - (thread / 32 + 1) * ghosts,
            item = min(max(wanted, 0), plan.items - 1);
  const int cell = plan.team.quotient(item), slice = plan.columns.quotient(cell);
  constexpr bool kSliced = kShared && kLanes > 1;
  const int strip = kSliced ? plan.slices.quotient(slice) : slice,
            plane = plan.bands.quotient(strip);
  const int column = plan.columns.remainder(cell), line = width * inner;
  const int pack =
      (kSliced ? plan.slices.remainder(slice) * plan.team.value() : 0) + plan.team.remainder(item);
  const int lane = kSliced ? min(pack * kLanes, inner - kLanes) : pack * kLanes;
  const bool writes = wanted < plan.items && thread % 32 >= ghosts && lane == pack * kLanes;
  const int begin = plan.bands.remainder(strip) * plan.band_rows,
            left = 2 * column - job.columns.pad;

  const int64_t origin = int64_t(plane) * height * line + lane;
  const T* const x = instruction::pin_global(static_cast<const T*>(job.x) + origin);
  T* const dx = instruction::pin_global(static_cast<T*>(job.y) + origin);
  const int dy_line = job.columns.windows * inner;
  const T* const dy =
      instruction::pin_global(static_cast<const T*>(job.dy) +
                              int64_t(plane) * job.rows.windows * dy_line + column * inner + lane);

  // A place in the padding repeats the nearest element, which changes nothing.
  const auto scan_row = [&](int v, Leaders<T, kLanes>* leaders) {
    unrolled<kFound>([&](int w) {
      unrolled<kKernel>([&](int c) {
        const int place =
            min(max(v, 0), height - 1) * line + min(max(left - 2 * w + c, 0), width - 1) * inner;
        const P pack = P::load_constant(x + place);
        Leaders<T, kLanes> candidate;
        unrolled<kLanes>([&](int k) { candidate.best[k] = pack[k], candidate.place[k] = place; });
        c == 0 ? void(leaders[w] = candidate) : leaders[w].challenge(candidate);
      });
    });
  };

  const int first = begin - (kKernel == 3 && plan.bands.value() > 1);
  Leaders<T, kLanes> last_row[kFound];
  V from_above[2][kLanes] = {};
  if (kKernel == 3) scan_row(2 * first - job.rows.pad, last_row);
#pragma unroll(kLanes == 1 ? 2 : 1)
  for (int step = 0; step < plan.band_rows + begin - first; ++step) {
    const int row = first + step, top = 2 * row - job.rows.pad;
    P upstream[kWindows];
    unrolled<kWindows>([&](int w) {
      const bool exists = unsigned(row) < unsigned(job.rows.windows) &&
                          unsigned(column - w) < unsigned(job.columns.windows);
      upstream[w] = exists ? P::load_constant(dy + (row * dy_line - w * inner)) : P{};
    });
    Leaders<T, kLanes> winners[kWindows];
    if (kKernel == 2) scan_row(top, last_row);
    unrolled<kFound>([&](int w) { winners[w] = last_row[w]; });
    unrolled<kKernel - 1>([&](int r) {
      scan_row(top + 1 + r, last_row);
      unrolled<kFound>([&](int w) { winners[w].challenge(last_row[w]); });
    });
    if constexpr (kShared) {
      unrolled<kLanes>(
          [&](int k) { winners[1].place[k] = __shfl_up_sync(~0u, winners[0].place[k], ghosts); });
    }

    unrolled<kKernel>([&](int r) {
      unrolled<2>([&](int c) {
        const int place = (top + r) * line + (left + c) * inner;
        V total[kLanes];
        unrolled<kLanes>([&](int k) {
          total[k] = r == 0 ? from_above[c][k] : 0;
          unrolled<kWindows>([&](int w) {
            if (w + c < 2 && winners[w].place[k] == place) total[k] = total[k] + upstream[w][k];
          });
          if (r == 2) from_above[c][k] = total[k];
        });
        if (r < 2 && writes && row >= begin && unsigned(top + r) < unsigned(height) &&
            unsigned(left + c) < unsigned(width)) {
          P::round([&](int k) { return total[k]; }).store_aligned(dx + place);
        }
      });
    });
  }
}

template <class T, int kLanes>
bool try_cells(const MaxPoolJob& job, const Stream& stream) {
  const math::PoolAxis &rows = job.rows, &columns = job.columns;
  const int kernel = rows.kernel;
  if (columns.kernel != kernel || kernel < 2 || kernel > 3 || rows.stride.value() != 2 ||
      columns.stride.value() != 2 || int64_t(rows.size + 32) * columns.size * job.inner > 1 << 30) {
    return false;
  }
  const int cell_rows = int(ceil_div(rows.size + rows.pad, 2));
  const int cell_columns = int(ceil_div(columns.size + columns.pad, 2));
  // A longer walk repeats fewer windows, but parts the writes that share a sector of memory.
  const int band_rows = int(even_part(cell_rows, kernel == 2                    ? 1
                                                 : kLanes == 1 && sizeof(T) > 2 ? 4
                                                                                : 8));
  const int bands = int(ceil_div(cell_rows, band_rows)), packs = int(job.inner / kLanes);
  // Single elements are read best in the order of the memory.
  const bool shared = kernel == 3 && (kLanes > 1 || packs <= kLargestTeam);
  const int team = shared ? std::min(packs, kLargestTeam) : packs,
            slices = int(ceil_div(packs, team));
  const int64_t items = job.outer * bands * slices * cell_columns * team;
  if (items > 1 << 30) return false;
  const CellPlan plan{math::SmallDivisor(bands),
                      math::SmallDivisor(slices),
                      math::SmallDivisor(cell_columns),
                      math::SmallDivisor(team),
                      band_rows,
                      int(items)};
  const auto function = kernel == 2 ? maxpool_cells<T, kLanes, 2, false>
                        : shared    ? maxpool_cells<T, kLanes, 3, true>
                                    : maxpool_cells<T, 1, 3, false>;
  const int per_block = kCellThreads / 32 * (32 - (shared ? team : 0));
  launch(function, {ceil_div(items, per_block), kCellThreads}, stream, job, plan);
  return true;
}

}  // namespace ortact::cuda
