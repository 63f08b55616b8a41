// MaxPool's gradient, on X seen as [outer, rows, columns, inner]. A block notes the winners of the
// windows that touch its tile; then each element gathers what it has won, in a fixed order.
#include "cuda/pack.cuh"
#include "cuda/shared.cuh"

namespace ortact::cuda {
namespace {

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

// For each lane, the winner's row·kernel + column within its window.
template <int kLanes>
struct alignas(2 * kLanes) Winners {
  uint16_t lanes[kLanes];
};

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    maxpool_grad(const MaxPoolJob job, const Tiling tiling) {
  using P = Pack<T, kLanes>;
  const math::PoolAxis &rows = job.rows, &columns = job.columns;
  const int inner = int(job.inner), packs = inner / kLanes;
  const Box::Point tile = tiling.tiles.point(blockIdx.x);
  const int64_t plane = int64_t(tile.plane) * tiling.elements.planes;
  const int planes = int(min(int64_t(tiling.elements.planes), job.outer - plane));
  const int top = tile.row * tiling.elements.rows.value();
  const int left = tile.column * tiling.elements.columns.value();
  const int pack = tile.pack * tiling.elements.packs.value();
  const int bottom = min(top + tiling.elements.rows.value(), rows.size);
  const int right = min(left + tiling.elements.columns.value(), columns.size);
  const int first_row = rows.first_window(top), first_column = columns.first_window(left);
  const auto offset = [&](const Box::Point& at, int row, int height, int column, int width) {
    return (((plane + at.plane) * height + row) * width + column) * inner +
           (pack + at.pack) * kLanes;
  };
  P* upstream = shared_memory<P>();
  auto* winners = reinterpret_cast<Winners<kLanes>*>(upstream + tiling.windows.size());

  const int end_row = rows.end_window(bottom), end_column = columns.end_window(right);
  for (int i = threadIdx.x; i < tiling.windows.size(); i += kThreads) {
    const Box::Point at = tiling.windows.point(i);
    const int row = first_row + at.row, column = first_column + at.column;
    if (at.plane >= planes || row >= end_row || column >= end_column || pack + at.pack >= packs)
      continue;
    const P dy = P::load_aligned(static_cast<const T*>(job.dy) +
                                 offset(at, row, rows.windows, column, columns.windows));
    const int y = rows.start(row), x = columns.start(column);
    const int r0 = max(-y, 0), r1 = min(rows.kernel, rows.size - y);
    const int c0 = max(-x, 0), c1 = min(columns.kernel, columns.size - x);
    const T* line =
        static_cast<const T*>(job.x) + offset(at, y + r0, rows.size, x + c0, columns.size);
    Value<T> best[kLanes];
    int winner[kLanes];
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) best[k] = -INFINITY, winner[k] = r0 * columns.kernel + c0;
    for (int r = r0; r < r1; ++r, line += int64_t(columns.size) * inner) {
      // Three loads in flight. A repeated candidate changes nothing.
      for (int c = c0; c < c1; c += 3) {
        P candidates[3];
        ORTACT_UNROLL
        for (int j = 0; j < 3; ++j)
          candidates[j] = P::load_aligned(line + int64_t(min(c + j, c1 - 1) - c0) * inner);
        ORTACT_UNROLL
        for (int j = 0; j < 3; ++j) {
          if (c + j >= c1) break;
          ORTACT_UNROLL
          for (int k = 0; k < kLanes; ++k) {
            if (math::holds_against(best[k], candidates[j][k])) continue;
            best[k] = candidates[j][k];
            winner[k] = r * columns.kernel + c + j;
          }
        }
      }
    }
    Winners<kLanes> packed;
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) packed.lanes[k] = uint16_t(winner[k]);
    winners[i] = packed;
    upstream[i] = dy;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < tiling.elements.size(); i += kThreads) {
    const Box::Point at = tiling.elements.point(i);
    const int y = top + at.row, x = left + at.column;
    if (at.plane >= planes || y >= bottom || x >= right || pack + at.pack >= packs) continue;
    Value<T> total[kLanes] = {};
    const int c0 = columns.first_window(x), c1 = columns.end_window(x + 1);
#pragma unroll 1
    for (int row = rows.first_window(y); row < rows.end_window(y + 1); ++row) {
      int window = tiling.windows.index(at.plane, row - first_row, c0 - first_column, at.pack);
      int position = (y - rows.start(row)) * columns.kernel + x - columns.start(c0);
#pragma unroll 1
      for (int column = c0; column < c1; ++column) {
        const Winners<kLanes> won = winners[window];
        const P dy = upstream[window];
        ORTACT_UNROLL
        for (int k = 0; k < kLanes; ++k) {
          if (won.lanes[k] == position) total[k] = total[k] + dy[k];
        }
        window += tiling.windows.packs.value();
        position -= columns.stride.value();
      }
    }
    P::round([&](int k) {
      return total[k];
    }).store_aligned(static_cast<T*>(job.y) + offset(at, y, rows.size, x, columns.size));
  }
}

template <class T, int kLanes>
void plan_and_launch(const MaxPoolJob& job, const Stream& stream) {
  constexpr int kWindowBytes = kLanes * (sizeof(T) + sizeof(uint16_t));
  const int64_t all_packs = job.inner / kLanes;
  for (int items = TUNE(POOL_ITEMS, kLanes == 1 ? 4096 : 2048);; items /= 2) {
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
    return launch(maxpool_grad<T, kLanes>, grid, stream, job, tiling);
  }
}

}  // namespace

void run(const MaxPoolJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    const bool packed = job.inner % kPackLanes<T> == 0 && tensors_are_aligned(job);
    packed ? plan_and_launch<T, kPackLanes<T>>(job, stream) : plan_and_launch<T, 1>(job, stream);
  });
}

}  // namespace ortact::cuda
