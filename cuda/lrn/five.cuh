// The usual window of five on well-aligned tensors, straight from global memory. A thread takes a
// run of channels, and reads the nearest ends of the neighbouring runs.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/lrn/window.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

// `x` has two more channels on each side, or four for the gradient; `other`, which is dY or the
// bias, has two. Returns the highest sum of squares.
template <int kRun, bool kGradient, class T, class V>
ORTACT_MATH V lrn_five(const LrnOperands<T>& operands, V* x, const V* other, V* y) {
  constexpr int kSums = kGradient ? kRun + 4 : kRun;
  V sums[kSums], highest = 0;
  if (!kGradient && operands.bias()) {
    unrolled<kRun + 4>([&](int k) { x[k] = at_least(x[k] + other[k], 0); });
  }
  window_sums<kSums>(
      5, [&](int j, int k, V total) { return mul_add(x[j + k], x[j + k], total); }, sums);
  unrolled<kSums>([&](int k) { highest = max_number(highest, sums[k]); });
  if constexpr (kGradient) {
    V direct[kSums], coupled[kSums];
    gradient_terms<kSums>(operands.formula, sums, x + 2, other, direct, coupled);
    window_sums<kRun>(5, [&](int j, int k, V total) { return coupled[j + k] + total; }, y);
    unrolled<kRun>([&](int k) { y[k] = operands.formula.gradient(direct[k + 2], x[k + 4], y[k]); });
  } else {
    normalize<kRun>(operands.formula, sums, x + 2, y);
  }
  return highest;
}

// Where a run of neighbouring elements lies among the channels.
struct RunEnds {
  bool has_left, has_right;

  // Widens an aligned run and kHalo elements on each side.
  template <int kRun, int kHalo, class T>
  ORTACT_MATH void read(const T* from, Value<T>* to) const {
    constexpr int kLanes = kPackLanes<T>;
    using End = Pack<T, kHalo>;
    unrolled<kRun / kLanes>([&](int p) {
      const Pack<T> own = Pack<T>::load_aligned(from + p * kLanes);
      unrolled<kLanes>([&](int k) { to[kHalo + p * kLanes + k] = own[k]; });
    });
    const End left = has_left ? End::load_aligned(from - kHalo) : End{};
    const End right = has_right ? End::load_aligned(from + kRun) : End{};
    unrolled<kHalo>([&](int k) { to[k] = left[k], to[kHalo + kRun + k] = right[k]; });
  }
};

template <class T, bool kGradient>
__global__ void __maxnreg__(kGradient ? 56 : 40)
    lrn_channels_last(const __grid_constant__ LrnOperands<T> operands,
                      const math::Divisor channels) {
  constexpr int kRun = kPackLanes<T>, kHalo = kGradient ? 4 : 2;
  const int64_t index = thread_index() * kRun;
  if (index >= operands.job.shape.outer * channels.value()) return;
  const int64_t channel = channels.remainder(index);
  const RunEnds ends{channel > 0, channel + kRun < channels.value()};

  Value<T> x[kRun + 2 * kHalo], other[kRun + 4], y[kRun];
  ends.read<kRun, kHalo>(operands.x() + index, x);
  if (kGradient || operands.bias()) {
    ends.read<kRun, 2>(kGradient ? operands.dy() + index : operands.bias() + channel, other);
  }
  const bool covered =
      operands.formula.covers(0, lrn_five<kRun, kGradient>(operands, x, other, y).v);
  Pack<T>::round([&](int k) { return y[k]; }).store_aligned(operands.y() + index);
  if (!covered) redo_in_double(operands.job, index, kRun, operands.y() + index, 1);
}

inline constexpr int kPlaneRun = 16, kPlaneThreads = 128;

// As many pixels as fit in a word go to one thread.
template <class T, bool kGradient>
__global__ void __maxnreg__(sizeof(T) == 4 ? (kGradient ? 80 : 56) : (kGradient ? 128 : 80))
    lrn_channels_first(const __grid_constant__ LrnOperands<T> operands,
                       const math::SmallDivisor words, const math::SmallDivisor runs,
                       const int threads) {
  constexpr int kPixels = 4 / sizeof(T), kRun = kPlaneRun, kHalo = kGradient ? 4 : 2;
  using P = Pack<T, kPixels>;
  const int thread = int(thread_index());
  if (thread >= threads) return;
  const int all_runs = words.quotient(thread), run = runs.remainder(all_runs),
            plane = words.value() * kPixels;
  const int64_t index = int64_t(all_runs) * (kRun * plane) + words.remainder(thread) * kPixels;
  const RunEnds ends{run > 0, run + 1 < runs.value()};
  const auto read = [&](const T* from, auto& rows) {
    constexpr int kRows = sizeof(rows) / sizeof(P);
    unrolled<kRows>([&](int row) {
      const int k = row - (kRows - kRun) / 2;
      rows[row] = (k < 0 ? ends.has_left : k < kRun || ends.has_right)
                      ? P::load_aligned(from + k * plane)
                      : P{};
    });
  };

  P x_rows[kRun + 2 * kHalo], dy_rows[kRun + 4];
  Value<T> other[kRun + 4], y[kPixels][kRun], highest = 0;
  read(operands.x() + index, x_rows);
  if (kGradient) read(operands.dy() + index, dy_rows);
  if (!kGradient && operands.bias()) ends.read<kRun, 2>(operands.bias() + run * kRun, other);
  unrolled<kPixels>([&](int pixel) {
    Value<T> x[kRun + 2 * kHalo];
    unrolled<kRun + 2 * kHalo>([&](int k) { x[k] = x_rows[k][pixel]; });
    if (kGradient) unrolled<kRun + 4>([&](int k) { other[k] = dy_rows[k][pixel]; });
    highest = max_number(highest, lrn_five<kRun, kGradient>(operands, x, other, y[pixel]));
  });
  T* const to = operands.y() + index;
  unrolled<kRun>([&](int k) {
    P::round([&](int pixel) { return y[pixel][k]; }).store_aligned(to + k * plane);
  });
  if (operands.formula.covers(0, highest.v)) return;
  unrolled<kPixels>(
      [&](int pixel) { redo_in_double(operands.job, index + pixel, kRun, to + pixel, plane); });
}

template <class T, bool kGradient>
bool try_aligned_five(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  if constexpr (sizeof(T) < 8) {
    if (!operands.is_five() || !operands.zeros_can_pad() || !tensors_are_aligned(operands.job))
      return false;
    if (shape.inner == 1 && shape.channels % kPackLanes<T> == 0) {
      const Grid grid{ceil_div(shape.size() / kPackLanes<T>, kThreads)};
      launch(lrn_channels_last<T, kGradient>, grid, stream, operands,
             math::Divisor(shape.channels));
      return true;
    }
    // Writing parts of 32-byte sectors is slow.
    const int64_t bytes = shape.inner * sizeof(T),
                  threads = shape.size() * sizeof(T) / (4 * kPlaneRun);
    if (bytes % TUNE(PLANE_BYTES, 32) == 0 && bytes < 1 << 26 && shape.channels % kPlaneRun == 0 &&
        threads < 1 << 30) {
      launch(lrn_channels_first<T, kGradient>, {ceil_div(threads, kPlaneThreads), kPlaneThreads},
             stream, operands, math::SmallDivisor(int(bytes / 4)),
             math::SmallDivisor(int(shape.channels / kPlaneRun)), int(threads));
      return true;
    }
  }
  return false;
}

}  // namespace ortact::cuda
