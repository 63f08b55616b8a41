// LRN's tiles. Each sample's channels are cut into segments of kRun; one thread computes one
// segment of one column, and a block takes some consecutive segments of some columns.
#pragma once

#include <optional>

#include "cuda/lrn_operands.cuh"
#include "cuda/tile.cuh"

namespace ortact::cuda {

template <class T, int kRun>
struct LrnTiling {
  // With `shares_terms`, the gradient's terms pass between threads through shared memory, and a
  // block computes them for its neighbours' nearest segments too. Empty if no tile fits.
  static std::optional<LrnTiling> plan(const LrnJob& job, bool shares_terms, int items,
                                       int widest) {
    if (job.shape.channels > 1 << 30) return std::nullopt;
    const int64_t halo = (job.window.before + job.window.after) * (job.dy ? 2 : 1);
    const int64_t per_sample = ceil_div(job.shape.channels, kRun);
    // Narrower tiles are tried until one is tall enough for its halo to be a small part.
    const int64_t tall = std::clamp<int64_t>(ceil_div(3 * halo, kRun), 1, per_sample);
    for (; widest >= 8; widest /= 2) {
      const TileColumns<T> columns(job.shape.inner, widest);
      const int64_t fewest = widest > 32 ? tall : 1;
      for (int64_t n = std::max<int64_t>(tall, items / columns.width.value()); n >= fewest;
           n = n * 7 / 8) {
        const LrnTiling tiling(job, columns, int(n > per_sample ? n - n % per_sample : n),
                               shares_terms);
        if (tiling.shared_bytes() <= kSharedBytes) return tiling;
      }
    }
    return std::nullopt;
  }

  LrnTiling(const LrnJob& job, const TileColumns<T>& columns, int segments, bool shares_terms)
      : columns(columns),
        per_sample(int(ceil_div(job.shape.channels, kRun))),
        wide_per_sample(per_sample.value()),
        total_segments(job.shape.outer * per_sample.value()),
        segments(segments) {
    const bool whole_samples = segments % per_sample.value() == 0;
    const int64_t longer = whole_samples ? 0 : std::max(job.window.before, job.window.after);
    ghosts = shares_terms ? int(ceil_div(longer, kRun)) : 0;
    dy_halo = int(shares_terms ? ghosts * kRun : job.dy ? longer : 0);
    x_halo = dy_halo + int(longer);
    const int64_t rows =
        whole_samples ? segments / per_sample.value() * job.shape.channels : segments * kRun;
    x_elements = columns.elements(rows + 2 * x_halo);
    dy_elements = job.dy ? columns.elements(rows + 2 * dy_halo) : 0;
    y_elements = columns.elements(rows);
    term_elements =
        shares_terms ? int64_t(segments + 2 * ghosts) * kRun * columns.width.value() : 0;
  }

  int64_t shared_bytes() const {
    return (x_elements + dy_elements + y_elements) * sizeof(T) +
           2 * term_elements * sizeof(Arithmetic<T>);
  }

  Grid grid(int threads) const {
    return {ceil_div(total_segments, segments) * columns.tiles.value(), threads,
            int(shared_bytes())};
  }

  TileColumns<T> columns;
  math::SmallDivisor per_sample;
  math::Divisor wide_per_sample;
  int64_t total_segments, term_elements;
  int segments, ghosts, x_halo, dy_halo, x_elements, dy_elements, y_elements;
};

// One thread's segment. The pointers go to its first channel, and channels lie a pitch apart.
template <class T>
struct LrnItem {
  int channel, remaining;  // remaining = channels − channel
  int64_t index;           // in the tensor
  const T *x, *dy;
  T* y;
  int term;  // index of its first term, in rows as wide as the tile

  ORTACT_MATH bool has(int k) const {
    return unsigned(channel + k) < unsigned(channel + remaining);
  }
};

// One block's tile. Segments and rows count from the start of its first sample.
template <class T, int kRun>
class LrnBlock {
 public:
  ORTACT_MATH LrnBlock(const LrnOperands<T>& operands, const LrnTiling<T, kRun>& tiling)
      : tiling_(tiling), channels_(int(operands.job.shape.channels)) {
    const TileColumns<T>& layout = tiling.columns;
    const int64_t band = layout.tiles.quotient(blockIdx.x), segment = band * tiling.segments;
    const int64_t sample = tiling.wide_per_sample.quotient(segment);
    column_ = (blockIdx.x - band * layout.tiles.value()) * layout.width.value();
    columns_ = int(min(int64_t(layout.width.value()), layout.stride - column_));
    sample_row_ = sample * channels_;
    first_ = int(segment - sample * tiling.per_sample.value());
    end_ = first_ + int(min(int64_t(tiling.segments), tiling.total_segments - segment));
    last_sample_ = tiling.per_sample.quotient(end_ - 1);
  }

  // The rows of the block's segments, and up to `halo` more on each side within their samples.
  template <class Element>
  struct Rows : Tile<Element> {
    int first_row;
    ORTACT_MATH T* at(int row, int column) const {
      return Tile<Element>::at(row - first_row, column);
    }
  };

  template <class Element>
  ORTACT_MATH Rows<Element> rows(Element* matrix, int halo, T* room) const {
    const int first = max(first_ * kRun - halo, 0);
    const int in_last_sample = (end_ - last_sample_ * tiling_.per_sample.value()) * kRun;
    const int end = last_sample_ * channels_ + min(in_last_sample + halo, channels_);
    return {{tiling_.columns, matrix, sample_row_ + first, end - first, column_, columns_, room},
            first};
  }

  // Stages the inputs, calls work(for_items), and writes the result back. for_items(ghosts, visit)
  // visits this thread's items, of the block's segments and of `ghosts` more on each side.
  template <bool kGradient, class Work>
  ORTACT_MATH void process(const LrnOperands<T>& operands, Work work) const {
    T* room = shared_memory<T>();
    const auto x = rows(operands.x(), tiling_.x_halo, room + tiling_.y_elements);
    const auto dy =
        rows(operands.dy(), tiling_.dy_halo, room + tiling_.y_elements + tiling_.x_elements);
    const auto y = rows(operands.y(), 0, room);
    const int64_t size = operands.job.shape.size();
    x.fetch(operands.x(), operands.x() + size);
    if (kGradient) dy.fetch(operands.dy(), operands.dy() + size);
    wait_for_tiles();

    work([&](int ghosts, auto visit) {
      const int width = tiling_.columns.width.value(), per_sample = tiling_.per_sample.value();
      const int first = max(first_ - ghosts, 0),
                end = min(end_ + ghosts, (last_sample_ + 1) * per_sample);
      for (int i = threadIdx.x; i < (end - first) * width; i += blockDim.x) {
        const int offset = tiling_.columns.width.quotient(i), column = i - offset * width;
        if (column >= columns_) continue;
        const int segment = first + offset, sample = tiling_.per_sample.quotient(segment);
        const int channel = (segment - sample * per_sample) * kRun,
                  row = sample * channels_ + channel;
        visit(LrnItem<T>{channel, channels_ - channel,
                         (sample_row_ + row) * tiling_.columns.stride + column_ + column,
                         x.at(row, column), dy.at(row, column), y.at(row, column),
                         (segment - first_ + tiling_.ghosts) * kRun * width + column});
      }
    });
    __syncthreads();
    y.write_back();
  }

  // Room for two arrays of term_elements.
  ORTACT_MATH Arithmetic<T>* terms() const {
    T* end = shared_memory<T>() + tiling_.y_elements + tiling_.x_elements + tiling_.dy_elements;
    return reinterpret_cast<Arithmetic<T>*>(end);
  }

 private:
  const LrnTiling<T, kRun>& tiling_;
  int channels_, columns_, first_, end_, last_sample_;
  int64_t sample_row_, column_;
};

}  // namespace ortact::cuda
