// Moves a rectangle of a matrix between global and shared memory in aligned packs, however its
// rows are aligned. Planes of 55×55 halves, say, start at every multiple of two bytes.
#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "cuda/shared.cuh"
#include "math/divisor.h"

namespace ortact::cuda {

// How a matrix's columns are cut into tiles, and how a tile's rows lie in shared memory.
template <class T>
struct TileColumns {
  static constexpr int kLanes = kPackLanes<T>;

  TileColumns(int64_t matrix_columns, int widest) : stride(matrix_columns) {
    int64_t even = even_part(stride, widest);
    if (even < stride) even = ceil_div(even, 2 * kLanes) * 2 * kLanes;  // whole 32-byte sectors
    width = math::SmallDivisor(int(even));
    tiles = math::Divisor(ceil_div(stride, even));
    // Congruent to the stride, so that every row keeps its alignment; wide enough that no pack
    // holds parts of two rows.
    pitch = int(even);
    if (even < stride) pitch += kLanes - 1 + int((stride - even + 1) % kLanes);
    packs_per_row = math::SmallDivisor(int(ceil_div(even + kLanes - 1, kLanes)));
  }

  ORTACT_INLINE bool whole_rows() const { return tiles.value() == 1; }

  // The room that a tile needs, which is a whole number of packs.
  int elements(int64_t rows) const {
    return int(std::min<int64_t>(ceil_div(rows * pitch, kLanes) + 2, kSharedBytes) * kLanes);
  }

  int64_t stride;
  math::Divisor tiles;
  math::SmallDivisor width, packs_per_row;
  int pitch;
};

// T is const for a tile that is read.
template <class T>
class Tile {
  using Element = std::remove_const_t<T>;
  static constexpr int kLanes = kPackLanes<T>;

 public:
  ORTACT_MATH Tile(const TileColumns<Element>& layout, T* matrix, int64_t row, int rows,
                   int64_t column, int columns, Element* room)
      : layout_(layout),
        global_(matrix + row * layout.stride + column),
        shared_(room + misalignment(global_)),
        rows_(rows),
        columns_(columns) {}

  ORTACT_MATH Element* at(int row, int column) const {
    return shared_ + row * layout_.pitch + column;
  }

  // Starts the copy; wait_for_tiles() ends it. [begin, end) is the whole matrix, within which
  // reading past a row's end is harmless.
  ORTACT_MATH void fetch(T* begin, T* end) const {
    const bool interior = global_ - begin >= kLanes &&
                          end - global_ >= (rows_ - 1) * layout_.stride + columns_ + kLanes;
    const auto copy = [](T* global, Element* shared) {
      __pipeline_memcpy_async(shared, global, kPackBytes);
    };
    if (interior) return for_packs<true>(copy);
    for_packs<false>(copy);
    for_edges([](T* global, Element* shared) { *shared = *global; });
  }

  ORTACT_MATH void write_back() const {
    for_packs<false>(
        [](T* global, Element* shared) { Pack<T>::load_aligned(shared).store_aligned(global); });
    for_edges([](T* global, Element* shared) { *global = *shared; });
  }

 private:
  // Visits the packs that lie within a row, or with kTouching, all that hold a part of one.
  template <bool kTouching, class Visit>
  ORTACT_MATH void for_packs(Visit visit) const {
    const auto is_wanted = [](int at, int length) {
      return kTouching ? at < length : at >= 0 && at + kLanes <= length;
    };
    if (layout_.whole_rows()) {
      const int length = rows_ * columns_, step = blockDim.x * kLanes;
      int at = threadIdx.x * kLanes - misalignment(global_);
      if (!kTouching && at < 0) at += step;
#pragma unroll 1
      for (; is_wanted(at, length); at += step) visit(global_ + at, shared_ + at);
      return;
    }
    const int per_row = layout_.packs_per_row.value();
#pragma unroll 1
    for (int i = threadIdx.x; i < min(rows_, kLanes) * per_row; i += blockDim.x) {
      const int row = layout_.packs_per_row.quotient(i);
      const int at = (i - row * per_row) * kLanes - row_misalignment(row);
      if (is_wanted(at, columns_)) down_from(row, rows_, at, visit);
    }
  }

  // Visits the elements before a row's first whole pack and after its last.
  template <class Visit>
  ORTACT_MATH void for_edges(Visit visit) const {
    const bool flat = layout_.whole_rows();
    const int rows = flat ? 1 : rows_, length = flat ? rows_ * columns_ : columns_;
    static_assert(2 * kLanes * kLanes <= 128, "a block has at least 128 threads");
    const int row = threadIdx.x / (2 * kLanes), lane = threadIdx.x % kLanes;
    if (row >= min(rows, kLanes)) return;
    const int head = min(length, (kLanes - row_misalignment(row)) & (kLanes - 1));
    const bool is_head = threadIdx.x % (2 * kLanes) < kLanes;
    const int at = is_head ? lane : head + ((length - head) & -kLanes) + lane;
    if (at < (is_head ? head : length)) down_from(row, rows, at, visit);
  }

  // Rows that lie kLanes apart are aligned alike, so one decision serves them all.
  template <class Visit>
  ORTACT_MATH void down_from(int row, int rows, int column, Visit visit) const {
    T* global = global_ + row * layout_.stride + column;
    Element* shared = at(row, column);
#pragma unroll 1
    for (; row < rows;
         row += kLanes, global += kLanes * layout_.stride, shared += kLanes * layout_.pitch) {
      visit(global, shared);
    }
  }

  ORTACT_MATH int row_misalignment(int row) const {
    return (misalignment(global_) + row * layout_.pitch) & (kLanes - 1);
  }

  const TileColumns<Element>& layout_;
  T* global_;
  Element* shared_;
  int rows_, columns_;
};

ORTACT_MATH void wait_for_tiles() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

}  // namespace ortact::cuda
