// Any layout and window. A thread holds a segment of one pixel's channels, and learns its
// neighbours' terms from an image in shared memory, where zeros part one pixel from the next.
#pragma once

#include "cuda/lrn/window.cuh"
#include "cuda/tile.cuh"

namespace ortact::cuda {

// Odd, so that threads use different banks, and just over a divisor of the usual channel counts.
template <class T>
inline constexpr int kSegment = sizeof(T) == 8 ? 9 : 17;

inline constexpr int kSegmentThreads = 512;

// A block has some columns of whole samples, or of some segments of one sample. It then takes
// `ghosts` more segments on each side, for their terms alone.
template <class T>
struct SegmentPlan {
  static constexpr int kRun = kSegment<T>;

  SegmentPlan(const LrnJob& job, int most_threads) {
    const Shape& shape = job.shape;
    const int gap = int(std::max(job.window.before, job.window.after));
    const int per_sample = int(ceil_div(shape.channels, kRun));
    ghosts = int(ceil_div(job.dy ? job.window.before + job.window.after : gap, kRun));
    columns = TileColumns<T>(shape.inner,
                             std::max(most_threads / std::min(per_sample, 8 * ghosts + 1), 1));
    const int width = columns.width.value(), room = most_threads / width;
    if (room >= per_sample) ghosts = 0;
    segments = int(even_part(per_sample, std::max(room - 2 * ghosts, 1)));
    parts = math::SmallDivisor(int(ceil_div(per_sample, segments)));
    samples = int(even_part(shape.outer, std::max(room / per_sample, 1)));
    held = math::SmallDivisor(segments + 2 * ghosts);
    threads = whole_warps(std::max(samples * held.value() * width, columns.fewest_threads()));

    // A gap of 32 leaves the threads in their banks, and is worth it between long samples.
    lead = gap;
    sample_pitch = held.value() * kRun + (width == 1 && per_sample > 2 ? whole_warps(gap) : gap);
    if (per_sample == 1) sample_pitch |= 1;
    column_pitch = samples * sample_pitch | 1;
    image_elements = int(ceil_div(int64_t(width) * column_pitch + gap, 4)) * 4;
    tile_elements = columns.elements((samples - 1) * shape.channels + held.value() * kRun);
  }

  TileColumns<T> columns;
  math::SmallDivisor parts, held;  // of one sample: its blocks, and the segments in each
  int samples, segments, ghosts, threads;
  int lead, sample_pitch, column_pitch, image_elements, tile_elements;
};

template <class T, bool kGradient>
__global__ void __maxnreg__(kGradient ? 80 : 64)
    lrn_segments(const __grid_constant__ LrnOperands<T> operands,
                 const __grid_constant__ SegmentPlan<T> plan) {
  using V = Value<T>;
  using S = Arithmetic<T>;
  constexpr int kRun = kSegment<T>;
  const LrnJob& job = operands.job;
  const TileColumns<T>& layout = plan.columns;
  const int channels = int(job.shape.channels), pitch = layout.pitch;
  const int before = int(job.window.before), after = int(job.window.after),
            size = before + after + 1;

  const int band = layout.band(), group = plan.parts.quotient(band);
  const int64_t sample = int64_t(group) * plan.samples;
  const int samples = int(min(int64_t(plan.samples), job.shape.outer - sample));
  const int begin = (band - group * plan.parts.value()) * plan.segments * kRun,
            halo = plan.ghosts * kRun;
  const int end = min(begin + plan.segments * kRun, channels), top = max(begin - halo, 0);
  const int rows = (samples - 1) * channels + min(end + halo, channels) - top;

  S* const image = shared_memory<S>();
  T* const room = reinterpret_cast<T*>(image + plan.image_elements);
  const Tile<const T> x_tile(layout, operands.x(), sample * channels + top, rows, room);
  const Tile<const T> dy_tile(layout, operands.dy(), sample * channels + top, rows,
                              room + plan.tile_elements);
  x_tile.fetch(job.shape.size());
  if (kGradient) dy_tile.fetch(job.shape.size());
  ORTACT_ROLLED
  for (int i = threadIdx.x * kPackLanes<S>; i < plan.image_elements;
       i += blockDim.x * kPackLanes<S>) {
    Pack<S>{}.store_aligned(image + i);
  }

  const int line = layout.width.quotient(threadIdx.x),
            column = threadIdx.x - line * layout.width.value();
  const int own_sample = plan.held.quotient(line),
            offset = (line - own_sample * plan.held.value()) * kRun;
  const int channel = begin - halo + offset, row = own_sample * channels + channel;
  const int count = channels - channel;
  const bool is_held =
      own_sample < samples && column < layout.columns() && channel >= 0 && count > 0;
  const bool is_own = is_held && channel >= begin && channel < end;
  S* const terms =
      image + plan.lead + column * plan.column_pitch + own_sample * plan.sample_pitch + offset;
  const auto for_channels = [&](auto visit) {
    unrolled<kRun>([&](int k) {
      if (k < count) visit(k);
    });
  };
  const auto sum_terms = [&](int back, V* sums) {
    window_sums<kRun>(
        size, [from = terms - back](int j, int k, V total) { return total + from[j + k]; }, sums);
  };

  // Past the last channel there are zeros.
  const auto read = [&](const Tile<const T>& tile, V* run) {
    const T* from = tile.at(row - top, column);
    unrolled<kRun>([&](int k) { run[k] = k < count ? widen(from[k * pitch]) : 0; });
  };
  V x[kRun], y[kRun], sums[kRun];
  wait_for_tiles();
  if (is_held) {
    read(x_tile, x);
    if (!kGradient && operands.bias()) {
      for_channels([&](int k) { x[k] = at_least(x[k] + widen(operands.bias()[channel + k]), 0); });
    }
    unrolled<kRun>([&](int k) { terms[k] = (x[k] * x[k]).v; });
  }
  __syncthreads();
  bool covered = true;
  if (kGradient ? is_held : is_own) {
    sum_terms(before, sums);
    V lowest = INFINITY, highest = 0;
    unrolled<kRun>([&](int k) { highest = max_number(highest, sums[k]); });
    if (!operands.zeros_can_pad()) {
      // Any sum in range will do for the channels that do not exist.
      unrolled<kRun>(
          [&](int k) { lowest = min_number(lowest, sums[k] = k < count ? sums[k] : sums[0]); });
    }
    covered = operands.formula.covers(lowest.v, highest.v);
    if constexpr (kGradient) {
      read(dy_tile, y);
      gradient_terms<kRun>(operands.formula, sums, x, y, y, sums);
    } else {
      normalize<kRun>(operands.formula, sums, x, y);
    }
  }
  if constexpr (kGradient) {
    covered = __syncthreads_and(covered);
    if (is_held) unrolled<kRun>([&](int k) { terms[k] = sums[k].v; });
    __syncthreads();
  }

  const Tile<T> y_tile(layout, operands.y(), sample * channels + begin,
                       (samples - 1) * channels + end - begin, room);
  if (is_own) {
    if constexpr (kGradient) {
      sum_terms(after, sums);
      unrolled<kRun>([&](int k) { y[k] = operands.formula.gradient(y[k], x[k], sums[k]); });
    }
    T* const to = y_tile.at(row - begin, column);
    for_channels([&](int k) { to[k * pitch] = T(y[k].v); });
    if (!covered) {
      const int64_t index =
          (sample * channels + row) * layout.stride + layout.first_column() + column;
      redo_in_double(job, index, min(count, kRun), to, pitch);
    }
  }
  __syncthreads();
  y_tile.write_back();
}

template <class T, bool kGradient>
bool try_segments(const LrnOperands<T>& operands, const Stream& stream) {
  const LrnJob& job = operands.job;
  if (job.shape.channels > 1 << 30 || job.window.before + job.window.after > 1 << 14) return false;
  for (int most_threads = sizeof(T) == 2 ? 256 : 128; most_threads <= kSegmentThreads;
       most_threads *= 2) {
    const SegmentPlan<T> plan(job, most_threads);
    const int64_t bytes = plan.image_elements * sizeof(Arithmetic<T>) +
                          (1 + kGradient) * plan.tile_elements * sizeof(T);
    if (plan.threads > most_threads || bytes > stream.most_shared_bytes()) continue;
    const int64_t blocks =
        ceil_div(job.shape.outer, plan.samples) * plan.parts.value() * plan.columns.tiles.value();
    launch(lrn_segments<T, kGradient>, {blocks, plan.threads, int(bytes)}, stream, operands, plan);
    return true;
  }
  return false;
}

}  // namespace ortact::cuda
