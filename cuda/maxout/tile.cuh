// Moves a rectangle of a matrix between global and shared memory in aligned packs, however its
// rows are aligned. Planes of 55×55 halves, say, start at every multiple of two bytes.
#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "cuda/shared.cuh"
#include "math/divisor.h"

namespace ortact::cuda {

// One for each element at the edges of eight rows of halves that are aligned differently.
inline constexpr int kFewestTileThreads = 128;

// How far apart rows lie in shared memory: congruent to their stride in global memory, so that
// each keeps its alignment, and far enough that no pack holds parts of two.
template <class T>
int padded_pitch(int width, int64_t stride) {
  return width + kPackLanes<T> - 1 + int((stride - width + 1) & (kPackLanes<T> - 1));
}

// How a matrix's columns are cut into tiles. Blocks count through the tiles of one band of rows
// after another.
template <class T>
struct TileColumns {
  static constexpr int kLanes = kPackLanes<T>;

  TileColumns() = default;

  TileColumns(int64_t matrix_columns, int widest) : stride(matrix_columns) {
    const int granule = stride > widest && widest >= 4 * kLanes ? 2 * kLanes : 1;  // whole sectors
    const int even = int(even_part(ceil_div(stride, granule), widest / granule)) * granule;
    if (ceil_div(stride, even) > INT32_MAX) throw std::invalid_argument(kTooLarge);
    width = math::SmallDivisor(even);
    tiles = math::SmallDivisor(int(ceil_div(stride, even)));
    pitch = whole_rows() ? even : padded_pitch<T>(even, stride);
    packs_per_row = math::SmallDivisor(int(ceil_div(even + kLanes - 1, kLanes)));
  }

  ORTACT_INLINE bool whole_rows() const { return tiles.value() == 1; }

  ORTACT_MATH int band() const { return tiles.quotient(blockIdx.x); }
  ORTACT_MATH int64_t first_column() const {
    return int64_t(tiles.remainder(blockIdx.x)) * width.value();
  }
  ORTACT_MATH int columns() const {
    return int(min(int64_t(width.value()), stride - first_column()));
  }

  // The room that a tile needs, which is a whole number of packs.
  int elements(int64_t rows) const { return int(ceil_div(rows * pitch, kLanes) + 2) * kLanes; }

  int64_t stride;
  math::SmallDivisor tiles, width, packs_per_row;
  int pitch;
};

// T is const for a tensor that is read, which happens asynchronously.
template <class T>
ORTACT_MATH void move_pack(T* global, std::remove_const_t<T>* shared) {
  if constexpr (std::is_const_v<T>) {
    __pipeline_memcpy_async(shared, global, kPackBytes);
  } else {
    Pack<T>::load_aligned(shared).store_aligned(global);
  }
}

template <class T>
ORTACT_MATH void move_element(T* global, std::remove_const_t<T>* shared) {
  if constexpr (std::is_const_v<T>) {
    *shared = *global;
  } else {
    *global = *shared;
  }
}

// Two packs' worth of neighbouring threads share the elements before a row's first whole pack and
// after its last. Returns this thread's, or −1.
template <class T>
ORTACT_MATH int edge_column(int row_misalignment, int length) {
  constexpr int kLanes = kPackLanes<T>;
  const int head = min(length, -row_misalignment & (kLanes - 1)), lane = threadIdx.x % kLanes;
  const bool is_head = threadIdx.x % (2 * kLanes) < kLanes;
  const int column = is_head ? lane : head + ((length - head) & -kLanes) + lane;
  return column < (is_head ? head : length) ? column : -1;
}

// This block's columns of some rows. T is const for a tile that is read.
template <class T>
class Tile {
  using Element = std::remove_const_t<T>;
  static constexpr int kLanes = kPackLanes<T>;

 public:
  ORTACT_MATH Tile(const TileColumns<Element>& layout, T* matrix, int64_t row, int rows,
                   Element* room)
      : layout_(layout),
        index_(row * layout.stride + layout.first_column()),
        global_(matrix + index_),
        shared_(room + misalignment(global_)),
        rows_(rows),
        columns_(layout.columns()) {}

  ORTACT_MATH Element* at(int row, int column) const {
    return shared_ + row * layout_.pitch + column;
  }

  // Starts the copy; wait_for_tiles() ends it. Reading past a row's end is harmless, but not past
  // the ends of the matrix, which has `size` elements.
  ORTACT_MATH void fetch(int64_t size) const {
    const int64_t end = index_ + (rows_ - 1) * layout_.stride + columns_;
    index_ >= kLanes&& end + kLanes <= size ? move_packs<true>() : move_exactly();
  }

  ORTACT_MATH void write_back() const { move_exactly(); }

 private:
  ORTACT_MATH void move_exactly() const {
    move_packs<false>();
    const bool flat = layout_.whole_rows();
    const int rows = flat ? 1 : rows_, row = threadIdx.x / (2 * kLanes);
    if (row >= min(rows, kLanes)) return;
    const int column = edge_column<T>(row_misalignment(row), flat ? rows_ * columns_ : columns_);
    if (column >= 0) down_from(row, rows, column, move_element<T>);
  }

  // The packs that lie within a row, or with kTouching, all that hold a part of one.
  template <bool kTouching>
  ORTACT_MATH void move_packs() const {
    const auto is_wanted = [](int at, int length) {
      return kTouching ? at < length : at >= 0 && at + kLanes <= length;
    };
    if (layout_.whole_rows()) {
      const int length = rows_ * columns_, step = blockDim.x * kLanes;
      int at = threadIdx.x * kLanes - misalignment(global_);
      if (!kTouching && at < 0) at += step;
      ORTACT_ROLLED
      for (; is_wanted(at, length); at += step) move_pack(global_ + at, shared_ + at);
      return;
    }
    const int per_row = layout_.packs_per_row.value();
    ORTACT_ROLLED
    for (int i = threadIdx.x; i < min(rows_, kLanes) * per_row; i += blockDim.x) {
      const int row = layout_.packs_per_row.quotient(i);
      const int at = (i - row * per_row) * kLanes - row_misalignment(row);
      if (is_wanted(at, columns_)) down_from(row, rows_, at, move_pack<T>);
    }
  }

  // Rows that lie kLanes apart are aligned alike, so one decision serves them all.
  template <class Move>
  ORTACT_MATH void down_from(int row, int rows, int column, Move move) const {
    T* global = global_ + row * layout_.stride + column;
    Element* shared = at(row, column);
    ORTACT_ROLLED
    for (; row < rows;
         row += kLanes, global += kLanes * layout_.stride, shared += kLanes * layout_.pitch) {
      move(global, shared);
    }
  }

  ORTACT_MATH int row_misalignment(int row) const {
    return (misalignment(global_) + row * layout_.pitch) & (kLanes - 1);
  }

  const TileColumns<Element>& layout_;
  int64_t index_;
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
