// Maxout and its gradient, on X seen as [rows, groups, width].
#include "cuda/tile.cuh"
#include "math/bias.h"
#include "math/maxout.h"

namespace ortact::cuda {
namespace {

template <class T>
struct Operands {
  explicit Operands(const MaxoutJob& job)
      : x(static_cast<const T*>(job.x)),
        dy(static_cast<const T*>(job.dy)),
        y(static_cast<T*>(job.y)),
        bias(job),
        rows(job.rows()),
        groups(job.groups),
        width(job.width()) {}

  const T *x, *dy;
  T* y;
  ChannelBias<T> bias;
  int64_t rows, groups;
  math::Divisor width;
};

template <class T, int kLanes>
struct Candidates {
  Value<T> lanes[kLanes];

  // `x` holds the elements from `index` on.
  ORTACT_MATH explicit Candidates(const Pack<T, kLanes>& x, const ChannelBias<T>& bias = {},
                                  int64_t index = 0) {
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) lanes[k] = x[k];
    if (!bias) return;
    const auto biases = bias.template run<Pack<T, kLanes>>(index);
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) lanes[k] = lanes[k] + biases[k];
  }
};

// One pack of outputs. candidate(j) gives Candidates; `dy` and `y` point to the pack's own
// elements, the gradient's candidates being `step` apart.
template <int kLanes, bool kGradient, class T, class Index, class Candidate>
ORTACT_MATH void compete(Index groups, Candidate candidate, const T* dy, T* y, Index step) {
  using P = Pack<T, kLanes>;
  const P upstream = kGradient ? P::load_aligned(dy) : P{};
  auto best = candidate(0);
  for (Index j = 1; j < groups; ++j) {
    const auto next = candidate(j);
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) best.lanes[k] = larger(best.lanes[k], next.lanes[k]);
  }
  if constexpr (!kGradient) {
    P::round([&](int k) { return best.lanes[k]; }).store_aligned(y);
  } else {
    Candidates<T, kLanes> unclaimed(upstream);
    for (Index j = 0; j < groups; ++j) {
      const auto next = candidate(j);
      P::round([&](int k) {
        return math::claim_gradient(next.lanes[k], best.lanes[k], unclaimed.lanes[k]);
      }).store_aligned(y + j * step);
    }
  }
}

// Straight from global memory, for rows of whole packs. kGroups is 0 if only known at run time.
template <class T, int kLanes, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads) wide_rows(const Operands<T> operands) {
  using P = Pack<T, kLanes>;
  const int64_t width = operands.width.value(), groups = kGroups ? kGroups : operands.groups;
  const int64_t output = thread_index() * kLanes;
  if (output >= operands.rows * width) return;
  const int64_t input = output + operands.width.quotient(output) * (groups - 1) * width;
  P held[kGroups + 1];
  ORTACT_UNROLL
  for (int j = 0; j < kGroups; ++j) held[j] = P::load_aligned(operands.x + input + j * width);
  const auto candidate = [&](int64_t j) {
    const int64_t i = input + j * width;
    return Candidates<T, kLanes>(kGroups ? held[j] : P::load_aligned(operands.x + i), operands.bias,
                                 i);
  };
  compete<kLanes, kGradient>(groups, candidate, operands.dy + output,
                             operands.y + (kGradient ? input : output), width);
}

template <class T>
struct Tiling {
  TileColumns<T> columns;
  int rows, x_elements;  // of one tile
};

// Through shared memory, for every other width.
template <class T, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads)
    staged(const Operands<T> operands, const Tiling<T> tiling) {
  const TileColumns<T>& layout = tiling.columns;
  const int groups = kGroups ? kGroups : int(operands.groups), width = layout.width.value();
  const int64_t band = layout.tiles.quotient(blockIdx.x), row = band * tiling.rows;
  const int64_t column = (blockIdx.x - band * layout.tiles.value()) * width;
  const int rows = int(min(int64_t(tiling.rows), operands.rows - row));
  const int columns = int(min(int64_t(width), layout.stride - column));
  const int64_t outputs = operands.rows * layout.stride;

  T* room = shared_memory<T>();
  const Tile<const T> x(layout, operands.x, row * groups, rows * groups, column, columns, room);
  const Tile<const T> dy(layout, operands.dy, row, rows, column, columns,
                         room + 2 * tiling.x_elements);
  const int y_rows = kGradient ? groups : 1;
  const Tile<T> y(layout, operands.y, row * y_rows, rows * y_rows, column, columns,
                  room + tiling.x_elements);
  x.fetch(operands.x, operands.x + outputs * groups);
  if (kGradient) dy.fetch(operands.dy, operands.dy + outputs);
  wait_for_tiles();

  const auto work = [&](const ChannelBias<T>& bias) {
    for (int item = threadIdx.x; item < rows * width; item += blockDim.x) {
      const int r = layout.width.quotient(item), c = item - r * width;
      if (c >= columns) continue;
      const auto candidate = [&](int j) {
        return Candidates<T, 1>(Pack<T, 1>::load_aligned(x.at(r * groups + j, c)), bias,
                                ((row + r) * groups + j) * layout.stride + column + c);
      };
      compete<1, kGradient>(groups, candidate, dy.at(r, c), y.at(r * y_rows, c), layout.pitch);
    }
  };
  operands.bias ? work(operands.bias) : work({});
  __syncthreads();
  y.write_back();
}

template <class T, int kGroups, bool kGradient>
void choose_kernel(const MaxoutJob& job, const Stream& stream) {
  constexpr int kLanes = kPackLanes<T>;
  const Operands<T> operands(job);
  const int64_t outputs = job.rows() * job.width();
  if (job.width() % kLanes == 0 && job.width() >= 2 * kLanes && tensors_are_aligned(job)) {
    const Grid grid{ceil_div(outputs / kLanes, kThreads)};
    return launch(wide_rows<T, kLanes, kGroups, kGradient>, grid, stream, operands);
  }
  const int64_t tile_outputs =
      TUNE(MAXOUT_BYTES, kGradient ? 8192 : 16384) / sizeof(T) / job.groups;
  if (tile_outputs < 32) {
    return launch(wide_rows<T, 1, 0, kGradient>, {ceil_div(outputs, kThreads)}, stream, operands);
  }
  const TileColumns<T> columns(
      job.width(), int(std::min<int64_t>(tile_outputs, TUNE(MAXOUT_WIDEST, 1024)) / 32 * 32));
  const int rows = int(tile_outputs / columns.width.value());
  const Tiling<T> tiling{columns, rows, columns.elements(rows * job.groups)};
  const int elements = (kGradient ? 2 : 1) * tiling.x_elements + columns.elements(rows);
  const Grid grid{ceil_div(job.rows(), rows) * columns.tiles.value(),
                  TUNE(MAXOUT_THREADS, kThreads), int(elements * sizeof(T))};
  launch(staged<T, kGroups, kGradient>, grid, stream, operands, tiling);
}

}  // namespace

void run(const MaxoutJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    if (job.groups == 2) {
      job.dy ? choose_kernel<T, 2, true>(job, stream) : choose_kernel<T, 2, false>(job, stream);
    } else {
      job.dy ? choose_kernel<T, 0, true>(job, stream) : choose_kernel<T, 0, false>(job, stream);
    }
  });
}

}  // namespace ortact::cuda
