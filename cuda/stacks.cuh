// Stages X, seen as [rows, height, width] with a small height, so that a thread can work on one
// stack of `height` elements at a time, whatever the width and alignment.
#pragma once

#include "cuda/tile.cuh"

namespace ortact::cuda {

template <class T>
struct StackPlan {
  static constexpr int kTileElements = (16 << 10) / sizeof(T);
  static constexpr int kTallest = kTileElements / 32;

  // The forward result's stacks, and so dY's, are `result_height` high.
  StackPlan(const Tensors& tensors, const Shape& shape, int result_height)
      : x(static_cast<const T*>(tensors.x)),
        dy(static_cast<const T*>(tensors.dy)),
        y(static_cast<T*>(tensors.y)),
        total_rows(shape.outer),
        x_height(int(shape.channels)),
        result_height(result_height) {
    const int stacks = kTileElements / x_height;
    columns = TileColumns<T>(shape.inner, stacks);
    rows = columns.whole_rows() ? stacks / columns.width.value() : 1;
    reciprocal_width = uint32_t(ceil_div(int64_t{1} << 31, columns.width.value()));
    x_elements = columns.elements(rows * x_height);
    result_elements = columns.elements(rows * result_height);
  }

  Grid grid() const {
    const int elements = (dy ? 2 : 1) * x_elements + result_elements;
    return {ceil_div(total_rows, rows) * columns.tiles.value(), kThreads,
            int(elements * sizeof(T))};
  }

  ORTACT_MATH int64_t first_row() const { return int64_t(columns.band()) * rows; }

  const T *x, *dy;
  T* y;
  int64_t total_rows;
  int x_height, result_height, rows, x_elements, result_elements;
  uint32_t reciprocal_width;  // in units of 2^−31, which is exact enough within a tile
  TileColumns<T> columns;
};

// Its place in the block's tile, and its first elements. The others follow a pitch apart.
template <class T>
struct Stack {
  int row, column;
  const T *x, *dy;
  T* y;
};

// Stages the inputs, calls work(for_stacks), and writes the result back. for_stacks(visit) visits
// this thread's stacks. kResultHeight is 0 if only known at run time.
template <bool kGradient, int kUnroll, int kResultHeight = 0, class T, class Work>
ORTACT_MATH void with_stacks(const StackPlan<T>& plan, Work work) {
  const TileColumns<T>& layout = plan.columns;
  const int64_t row = plan.first_row(), stacks = plan.total_rows * layout.stride;
  const int rows = int(min(int64_t(plan.rows), plan.total_rows - row));
  const int x_height = plan.x_height,
            dy_height = kResultHeight ? kResultHeight : plan.result_height,
            y_height = kGradient ? x_height : dy_height;

  T* room = shared_memory<T>();
  const Tile<const T> x(layout, plan.x, row * x_height, rows * x_height, room);
  const Tile<const T> dy(layout, plan.dy, row * dy_height, rows * dy_height,
                         room + 2 * plan.x_elements);
  const Tile<T> y(layout, plan.y, row * y_height, rows * y_height, room + plan.x_elements);
  x.fetch(stacks * x_height);
  if (kGradient) dy.fetch(stacks * dy_height);
  wait_for_tiles();

  const int width = layout.width.value(), end = (rows - 1) * width + layout.columns();
  work([&](auto visit) {
#pragma unroll kUnroll
    for (int item = threadIdx.x; item < end; item += kThreads) {
      // Only a tile of whole rows has more than one, so the pitch is then the width.
      const int r = int(__umulhi(2 * item, plan.reciprocal_width)), passed = r * width;
      const int tall = item + passed * (x_height - 1), low = item + passed * (dy_height - 1);
      visit(Stack<T>{r, item - passed, x.at(0, tall), dy.at(0, low),
                     y.at(0, kGradient ? tall : low)});
    }
  });
  __syncthreads();
  y.write_back();
}

}  // namespace ortact::cuda
