// Through shared memory, so that a thread can work on one output's stack of rivals at a time,
// whatever the width and alignment.
#pragma once

#include "cuda/maxout/contest.cuh"
#include "cuda/maxout/tile.cuh"

namespace ortact::cuda {

// Fewer threads repay their preparation better, but the gradient's tiles leave room for few blocks.
template <bool kGradient>
inline constexpr int kStackThreads = (kGradient ? 2 : 1) * kFewestTileThreads;

template <class T>
struct StackPlan {
  static constexpr int kTileElements = (16 << 10) / sizeof(T);
  static constexpr int kTallest = kTileElements / 32;

  explicit StackPlan(const MaxoutJob& job)
      : x(static_cast<const T*>(job.x)),
        dy(static_cast<const T*>(job.dy)),
        y(static_cast<T*>(job.y)),
        total_rows(job.rows()),
        groups(int(job.groups)) {
    const int stacks = kTileElements / groups;
    columns = TileColumns<T>(job.width(), stacks);
    rows = columns.whole_rows() ? stacks / columns.width.value() : 1;
    reciprocal_width = uint32_t(ceil_div(int64_t{1} << 31, columns.width.value()));
    x_elements = columns.elements(rows * groups);
  }

  Grid grid(int threads) const {
    const int elements = (dy ? 2 : 1) * x_elements + columns.elements(rows);
    return {ceil_div(total_rows, rows) * columns.tiles.value(), threads, int(elements * sizeof(T))};
  }

  const T *x, *dy;
  T* y;
  int64_t total_rows;
  int groups, rows, x_elements;
  uint32_t reciprocal_width;  // in units of 2^−31, which is exact enough within a tile
  TileColumns<T> columns;
};

// A stack's first channel grows with its row if rivals are neighbours, else with its column.
template <class T>
struct StackBias {
  explicit StackBias(const MaxoutJob& job)
      : values(static_cast<const T*>(job.bias)),
        strided(job.strided),
        rival_step(int(job.rival_step())),
        wide_divisor(strided ? job.shape.inner : job.shape.channels / job.groups),
        divisor(int(std::min(wide_divisor.value(), kLargest))) {}

  static constexpr int64_t kLargest = 1 << 30;

  const T* values;
  bool strided;
  int rival_step;
  math::Divisor wide_divisor;
  math::SmallDivisor divisor;
};

// Its place in the block's tile, and the offsets there of its first rival and of its output.
struct Stack {
  int row, column, input, output;
};

// kGroups is 0 if only known at run time. A batch of stacks then shares the loop over them.
template <class T, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kStackThreads<kGradient>)
    maxout_stacks(const __grid_constant__ StackPlan<T> plan, const StackBias<T> bias) {
  constexpr int kStep = kStackThreads<kGradient>;
  constexpr int kBatch = kGroups || kGradient ? 1 : 8 / sizeof(T);
  using V = Value<T>;
  const TileColumns<T>& layout = plan.columns;
  const int64_t row = int64_t(layout.band()) * plan.rows, outputs = plan.total_rows * layout.stride;
  const int rows = int(min(int64_t(plan.rows), plan.total_rows - row));
  const int groups = kGroups ? kGroups : plan.groups, y_height = kGradient ? groups : 1;

  T* room = shared_memory<T>();
  const Tile<const T> x(layout, plan.x, row * groups, rows * groups, room);
  const Tile<const T> dy(layout, plan.dy, row, rows, room + 2 * plan.x_elements);
  const Tile<T> y(layout, plan.y, row * y_height, rows * y_height, room + plan.x_elements);
  x.fetch(outputs * groups);
  if (kGradient) dy.fetch(outputs);
  wait_for_tiles();

  // first_channel(stack) is that of its first rival, and is null without a bias.
  const auto run = [&](auto first_channel) {
    constexpr bool kBias = !std::is_null_pointer_v<decltype(first_channel)>;
    const int width = layout.width.value(), end = (rows - 1) * width + layout.columns();
#pragma unroll(kGroups ? 4 : 1)
    for (int first = threadIdx.x; first < end; first += kBatch * kStep) {
      Stack stacks[kBatch];  // past the end, the first is repeated
      V upstream[kBatch];
      int channels[kBatch];
      unrolled<kBatch>([&](int k) {
        const int wanted = first + k * kStep, item = k == 0 || wanted < end ? wanted : first;
        // Only a tile of whole rows has more than one, so the pitch is then the width.
        const int r = int(__umulhi(2 * item, plan.reciprocal_width)), passed = r * width;
        stacks[k] = {r, item - passed, item + passed * (groups - 1), item};
        if (kGradient) upstream[k] = widen(*dy.at(0, item));
        if constexpr (kBias) channels[k] = first_channel(stacks[k]);
      });
      const auto read = [&](int j, V* values) {
        unrolled<kBatch>([&](int k) {
          values[k] = widen(*x.at(j, stacks[k].input));
          if constexpr (kBias)
            values[k] = values[k] + widen(__ldg(bias.values + j * bias.rival_step + channels[k]));
        });
      };
      compete<kBatch, kGradient>(groups, read, upstream, [&](int j, auto value) {
        unrolled<kBatch>([&](int k) {
          *y.at(j, kGradient ? stacks[k].input : stacks[k].output) = T(value(k).v);
        });
      });
    }
  };
  if (bias.values) {
    const int64_t origin = bias.strided ? layout.first_column() : row;
    const int phase = int(bias.wide_divisor.remainder(origin));
    const int passed = int(bias.wide_divisor.quotient(origin));
    if (bias.strided) {
      run([&](const Stack& stack) { return passed + bias.divisor.quotient(phase + stack.column); });
    } else {
      run([&](const Stack& stack) { return bias.divisor.remainder(phase + stack.row) * groups; });
    }
  } else {
    run(nullptr);
  }
  __syncthreads();
  y.write_back();
}

template <class T, int kGroups, bool kGradient>
bool try_stacks(const MaxoutJob& job, const Stream& stream) {
  if (job.groups > StackPlan<T>::kTallest ||
      (job.bias && std::max(job.shape.channels, job.shape.inner) > StackBias<T>::kLargest)) {
    return false;
  }
  const StackPlan<T> plan(job);
  launch(maxout_stacks<T, kGroups, kGradient>, plan.grid(kStackThreads<kGradient>), stream, plan,
         StackBias<T>(job));
  return true;
}

}  // namespace ortact::cuda
