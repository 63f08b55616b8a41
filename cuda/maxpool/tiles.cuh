// Any pool. A block notes the winners of the windows that touch its tile; then each element gathers
// what it has won, in a fixed order.
#pragma once

#include "cuda/shared.cuh"
#include "math/maximum.h"

namespace ortact::cuda {

// The extents of a box [planes, rows, columns, packs].
struct Box {
  int planes;
  math::SmallDivisor rows, columns, packs;

  Box(int planes, int rows, int columns, int packs)
      : planes(planes), rows(rows), columns(columns), packs(packs) {}

  ORTACT_INLINE int size() const { return planes * rows.value() * columns.value() * packs.value(); }

  struct Point {
    int plane, row, column, pack;
  };

  ORTACT_MATH Point point(int index) const {
    const int pixel = packs.quotient(index), line = columns.quotient(pixel);
    const int plane = rows.quotient(line);
    return {plane, line - plane * rows.value(), pixel - line * columns.value(),
            index - pixel * packs.value()};
  }

  ORTACT_MATH int index(int plane, int row, int column, int pack) const {
    return ((plane * rows.value() + row) * columns.value() + column) * packs.value() + pack;
  }
};

struct Tiling {
  Box tiles, elements, windows;
};

// Tells apart the pixels that lie near one window.
ORTACT_MATH int place(int row, int column) { return (row & 255) << 8 | (column & 255); }

// Each lane's winning place.
template <int kLanes>
struct alignas(2 * kLanes) Winners {
  uint16_t lanes[kLanes];
};

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    maxpool_tiles(const __grid_constant__ MaxPoolJob job, const __grid_constant__ Tiling tiling) {
  using P = Pack<T, kLanes>;
  const math::PoolAxis &rows = job.rows, &columns = job.columns;
  const int height = job.rows.size, width = job.columns.size, inner = int(job.inner);
  const Box &elements = tiling.elements, &windows = tiling.windows;
  const Box::Point tile = tiling.tiles.point(int(reversed_block_index()));
  const int64_t plane = int64_t(tile.plane) * elements.planes;
  const int planes = int(min(int64_t(elements.planes), job.outer - plane));
  const int top = tile.row * elements.rows.value(),
            bottom = min(top + elements.rows.value(), height);
  const int left = tile.column * elements.columns.value(),
            right = min(left + elements.columns.value(), width);
  const int lane = tile.pack * elements.packs.value() * kLanes, packs = (inner - lane) / kLanes;
  const int first_row = job.rows.first_window(top), end_row = job.rows.end_window(bottom);
  const int first_column = job.columns.first_window(left),
            end_column = job.columns.end_window(right);

  // Pixels count from the start of the tile's first row.
  const int64_t origin = (plane * height + top) * width * inner + lane;
  const T* const x = static_cast<const T*>(job.x) + origin;
  const T* const dy = static_cast<const T*>(job.dy) +
                      (plane * job.rows.windows + first_row) * job.columns.windows * inner + lane;
  const auto offset = [&](int pixel, int pack) { return int64_t(pixel) * inner + pack * kLanes; };
  P* const upstream = shared_memory<P>();
  auto* const winners = reinterpret_cast<Winners<kLanes>*>(upstream + windows.size());

  for (int i = threadIdx.x; i < windows.size(); i += kThreads) {
    const Box::Point at = windows.point(i);
    const int row = first_row + at.row, column = first_column + at.column;
    if (at.plane >= planes || row >= end_row || column >= end_column || at.pack >= packs) continue;
    const P own = P::load_aligned(
        dy +
        offset((at.plane * job.rows.windows + at.row) * job.columns.windows + column, at.pack));
    Value<T> best[kLanes];
    int winner[kLanes];
    for (int r = 0; r < rows.kernel; ++r) {
      for (int c = 0; c < columns.kernel; ++c) {
        // A place in the padding repeats the nearest element, which changes nothing.
        const int v = min(max(rows.start(row) + r, 0), height - 1);
        const int u = min(max(columns.start(column) + c, 0), width - 1);
        const P candidate =
            P::load_aligned(x + offset((at.plane * height + v - top) * width + u, at.pack));
        unrolled<kLanes>([&](int k) {
          if (r + c == 0) {
            best[k] = candidate[k], winner[k] = place(v, u);
          } else {
            math::challenge(candidate[k], place(v, u), best[k], winner[k]);
          }
        });
      }
    }
    Winners<kLanes> packed;
    unrolled<kLanes>([&](int k) { packed.lanes[k] = uint16_t(winner[k]); });
    winners[i] = packed;
    upstream[i] = own;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < elements.size(); i += kThreads) {
    const Box::Point at = elements.point(i);
    const int v = top + at.row, u = left + at.column;
    if (at.plane >= planes || v >= bottom || u >= right || at.pack >= packs) continue;
    Value<T> total[kLanes] = {};
    const int row = rows.stride.quotient(v + rows.pad),
              column = columns.stride.quotient(u + columns.pad);
    const int last = windows.index(at.plane, row - first_row, column - first_column, at.pack);
    for (int r = 0; r * rows.stride.value() < rows.kernel; ++r) {
      for (int c = 0; c * columns.stride.value() < columns.kernel; ++c) {
        // A window that ends before this element cannot have it as its winner.
        if (row - r < first_row || row - r >= end_row || column - c < first_column ||
            column - c >= end_column)
          continue;
        const int window = last - windows.index(0, r, c, 0);
        const Winners<kLanes> won = winners[window];
        const P share = upstream[window];
        unrolled<kLanes>([&](int k) {
          if (won.lanes[k] == place(v, u)) total[k] = total[k] + share[k];
        });
      }
    }
    T* const to =
        static_cast<T*>(job.y) + origin + offset((at.plane * height + at.row) * width + u, at.pack);
    P::round([&](int k) { return total[k]; }).store_aligned(to);
  }
}

template <class T, int kLanes>
void launch_tiles(const MaxPoolJob& job, const Stream& stream) {
  constexpr int kWindowBytes = kLanes * (sizeof(T) + sizeof(uint16_t));
  const int64_t all_packs = job.inner / kLanes;
  for (int items = kLanes == 1 ? 4096 : 2048;; items /= 2) {
    const auto part = [](int64_t total, int64_t most) {
      return int(even_part(total, std::max<int64_t>(most, 1)));
    };
    const int packs = part(all_packs, std::min<int>(items / 64, 128 / sizeof(T) / kLanes));
    const int columns =
        part(job.columns.size, packs == 1 ? items / 16 : std::sqrt(4 * items / packs));
    const int rows = part(job.rows.size, items / (packs * columns));
    const int planes = rows < job.rows.size ? 1 : part(job.outer, items / (packs * columns * rows));
    const auto windows_of = [](const math::PoolAxis& axis, int count) {
      return std::min(axis.most_windows(count), axis.windows);
    };
    const Box windows(planes, windows_of(job.rows, rows), windows_of(job.columns, columns), packs);
    if (windows.size() * kWindowBytes > kSharedBytes) continue;
    const int64_t counts[] = {ceil_div(job.outer, planes), ceil_div(job.rows.size, rows),
                              ceil_div(job.columns.size, columns), ceil_div(all_packs, packs)};
    const Tiling tiling{{int(counts[0]), int(counts[1]), int(counts[2]), int(counts[3])},
                        {planes, rows, columns, packs},
                        windows};
    const Grid grid{counts[0] * counts[1] * counts[2] * counts[3], kThreads,
                    windows.size() * kWindowBytes};
    return launch(maxpool_tiles<T, kLanes>, grid, stream, job, tiling);
  }
}

}  // namespace ortact::cuda
