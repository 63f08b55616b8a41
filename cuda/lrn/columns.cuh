// Any layout and window. A thread holds a segment of one pixel's channels, and learns its
// neighbours' terms from an image in shared memory, where zeros part one pixel from the next.
#pragma once

#include "cuda/lrn/window.cuh"
#include "cuda/shared.cuh"

namespace ortact::cuda {

// Odd, so that threads use different banks, and just over a divisor of the usual channel counts.
template <class T>
inline constexpr int kColumnRun = kInDouble<T> ? 9 : 17;

inline constexpr int kMostColumnThreads = 512;

// A block has `groups` groups of neighbouring pixels with all their segments, or one group with
// some. It then takes `ghosts` more segments on each side, for their terms alone. It moves on by
// `step` pixels at a time.
struct ColumnPlan {
  ColumnPlan(const LrnJob& job, int run, int columns, int lines, int most_turns)
      : plane(int(job.shape.inner)),
        channels(int(job.shape.channels)),
        pixels(int(job.shape.outer * job.shape.inner)),
        before(int(job.window.before)),
        after(int(job.window.after)),
        gap(std::max(before, after)) {
    const int per_pixel = int(ceil_div(channels, run));
    ghosts = lines >= per_pixel ? 0 : int(ceil_div(job.dy ? before + after : gap, run));
    segments = int(even_part(per_pixel, std::max(lines - 2 * ghosts, 1)));
    parts = math::SmallDivisor(int(ceil_div(per_pixel, segments)));
    held = math::SmallDivisor(segments + 2 * ghosts);
    groups = std::max(128 / columns / per_pixel, 1);
    threads = groups * held.value() * columns;
    pitch = held.value() * run + gap;
    image_elements = (groups * pitch + gap) * columns;
    const int64_t tiles = ceil_div(pixels, groups * columns);
    const int64_t turns = turns_for(tiles * parts.value() * threads, most_turns);
    blocks = ceil_div(tiles, turns) * parts.value();
    step = int(ceil_div(tiles, turns)) * groups * columns;
  }

  math::SmallDivisor plane;
  int channels, pixels, before, after, gap, ghosts, segments, groups, threads, pitch;
  int image_elements, step;
  int64_t blocks;
  math::SmallDivisor parts, held;  // of one pixel: its blocks, and the segments in each
};

template <class T, int kColumns>
struct ColumnPlace {
  static constexpr int kRun = kColumnRun<T>;

  ORTACT_MATH explicit ColumnPlace(const ColumnPlan& plan) {
    const int line = threadIdx.x / kColumns;
    group = plan.held.quotient(line);
    segment = line - group * plan.held.value();
    channel = (plan.parts.remainder(blockIdx.x) * plan.segments + segment - plan.ghosts) * kRun;
    count = channel < 0 ? 0 : max(min(plan.channels - channel, kRun), 0);
    first_tile = plan.parts.quotient(blockIdx.x) * plan.groups * kColumns;
    column = group * kColumns + threadIdx.x % kColumns;
    is_own = count > 0 && unsigned(segment - plan.ghosts) < unsigned(plan.segments);
  }

  // Of the segment's first element. Past the last pixel, threads repeat it.
  ORTACT_MATH int64_t index(const ColumnPlan& plan, int tile) const {
    const int pixel = min(tile + column, plan.pixels - 1), sample = plan.plane.quotient(pixel);
    return (int64_t(sample) * (plan.channels - 1) + channel) * plan.plane.value() + pixel;
  }

  ORTACT_MATH bool writes(const ColumnPlan& plan, int tile) const {
    return is_own && tile + column < plan.pixels;
  }

  int group, segment, channel, count, first_tile, column;
  bool is_own;
};

// Finds the thread's place anew: an argument would be spilled to memory on the fast path too.
template <class T, int kColumns>
__device__ __noinline__ void redo_column(const LrnJob& job, const ColumnPlan& plan) {
  const ColumnPlace<T, kColumns> at(plan);
  for (int tile = at.first_tile; at.writes(plan, tile); tile += plan.step) {
    const int64_t index = at.index(plan, tile);
    redo_in_double(job, index, at.count, static_cast<T*>(job.y) + index, job.shape.inner);
  }
}

template <class T, bool kGradient, int kColumns>
__global__ void __maxnreg__(kGradient      ? 128
                            : kInDouble<T> ? 96
                                           : 80)
    lrn_columns(const __grid_constant__ LrnOperands<T> operands,
                const __grid_constant__ ColumnPlan plan) {
  using V = Value<T>;
  using S = Arithmetic<T>;
  constexpr int kRun = kColumnRun<T>;
  const ColumnPlace<T, kColumns> at(plan);
  const auto for_planes = [&](auto* element, auto visit) {
    if (at.count == kRun) return down_planes<kRun>(element, plan.plane.value(), visit);
    down_planes<kRun - 1>(element, plan.plane.value(), [&](int k, auto* own) {
      if (k < at.count) visit(k, own);
    });
  };

  // Past the last channel there are zeros.
  Pack<T, 1> x_in[kRun] = {}, dy_in[kRun] = {};
  const auto read = [&](const T* tensor, int tile, Pack<T, 1>* to) {
    const T* from = tensor + at.index(plan, tile);
    for_planes(from, [&](int k, const T* element) { to[k] = Pack<T, 1>::load_constant(element); });
  };
  read(operands.x(), at.first_tile, x_in);

  // Two images take turns, so that one barrier parts the writing of each from its reading.
  S* const images =
      shared_memory<S>() + (at.group * plan.pitch + plan.gap) * kColumns + threadIdx.x % kColumns;
  ORTACT_ROLLED
  for (int i = at.segment; i < plan.gap; i += plan.held.value()) {
    const auto clear = [&](int row) {
      images[row * kColumns] = images[row * kColumns + plan.image_elements] = 0;
    };
    clear(i - plan.gap);
    if (at.group == plan.groups - 1) clear(plan.pitch - plan.gap + i);
  }
  int image = 0;
  const auto exchange = [&](bool is_needed, int back, V* terms) {
    image = plan.image_elements - image;
    S* const own = images + image + at.segment * (kRun * kColumns);
    unrolled<kRun>([&](int k) { own[k * kColumns] = terms[k].v; });
    __syncthreads();
    if (!is_needed) return;
    const auto add = [from = own - back * kColumns](int j, int k, V total) {
      return total + from[(j + k) * kColumns];
    };
    window_sums<kRun>(plan.before + plan.after + 1, add, terms);
  };

  V lowest = INFINITY, highest = 0;
  ORTACT_ROLLED
  for (int tile = at.first_tile; tile < plan.pixels; tile += plan.step) {
    V x[kRun], y[kRun], sums[kRun];
    if (kGradient) read(operands.dy(), tile, dy_in);
    unrolled<kRun>([&](int k) { x[k] = x_in[k][0]; });
    if (tile + plan.step < plan.pixels) read(operands.x(), tile + plan.step, x_in);
    if (!kGradient && operands.bias()) {
      const T* bias = operands.bias() + at.channel;
      const auto rectify = [&](int count) {
        unrolled<kRun>([&](int k) {
          if (k < count) x[k] = at_least(x[k] + widen(bias[k]), 0);
        });
      };
      at.count == kRun ? rectify(kRun) : rectify(at.count);
    }
    unrolled<kRun>([&](int k) { sums[k] = x[k] * x[k]; });
    const bool computes = kGradient ? at.count > 0 : at.is_own;
    exchange(computes, plan.before, sums);
    if (computes) {
      unrolled<kRun>([&](int k) { highest = max_number(highest, sums[k]); });
      if (!operands.zeros_can_pad()) {
        // Any sum in range will do for the channels that do not exist.
        unrolled<kRun>([&](int k) {
          lowest = min_number(lowest, sums[k] = k < at.count ? sums[k] : sums[0]);
        });
      }
      if constexpr (kGradient) {
        unrolled<kRun>([&](int k) { y[k] = dy_in[k][0]; });
        gradient_terms<kRun>(operands.formula, highest, sums, x, y, y, sums);
      }
    }
    if (kGradient) exchange(at.is_own, plan.after, sums);
    if (!at.writes(plan, tile)) continue;
    if constexpr (kGradient) {
      unrolled<kRun>([&](int k) { y[k] = operands.formula.gradient(y[k], x[k], sums[k]); });
    } else {
      normalize<kRun>(operands.formula, sums, x, y);
    }
    T* to = operands.y() + at.index(plan, tile);
    for_planes(to, [&](int k, T* element) { *element = T(y[k].v); });
  }
  if (!__syncthreads_and(operands.formula.covers(lowest.v, highest.v)))
    redo_column<T, kColumns>(operands.job, plan);
}

template <class T, bool kGradient, int kColumns>
bool try_columns(const LrnOperands<T>& operands, int most_threads, const Stream& stream) {
  const LrnJob& job = operands.job;
  const Shape& shape = job.shape;
  if (std::max({shape.channels, shape.outer * shape.inner, 8 * shape.inner}) >= 1 << 30 ||
      job.window.before + job.window.after > 1 << 14) {
    return false;
  }
  // Blocks that share sectors of memory must write them at about the same time, and turns part
  // them.
  const bool shares = shape.inner * sizeof(T) % 32 != 0 || misalignment(operands.y()) != 0;
  const int most_turns = !shares ? 8 : sizeof(T) == 2 ? 2 : 1;
  const ColumnPlan plan(job, kColumnRun<T>, kColumns, most_threads / kColumns, most_turns);
  const int bytes = 2 * plan.image_elements * sizeof(Arithmetic<T>);
  const int least_segments =
      kColumns == 1 ? 1 : (most_threads < kMostColumnThreads ? 3 : 1) * plan.ghosts;
  if (plan.threads > most_threads || plan.segments < least_segments ||
      bytes > stream.most_shared_bytes()) {
    return false;
  }
  launch(lrn_columns<T, kGradient, kColumns>, {plan.blocks, plan.threads, bytes}, stream, operands,
         plan);
  return true;
}

}  // namespace ortact::cuda
