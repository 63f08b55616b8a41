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

template <class T, int kRuns>
ORTACT_MATH int64_t first_of_runs() {
  return (reversed_block_index() * (kRuns * kThreads) + threadIdx.x) * kPackLanes<T>;
}

// Finds the thread's place anew: an argument would be spilled to memory on the fast path too.
template <class T, int kRuns>
__device__ __noinline__ void redo_runs(const LrnJob& job) {
  for (int r = 0; r < kRuns; ++r) {
    const int64_t index = first_of_runs<T, kRuns>() + r * kThreads * kPackLanes<T>;
    if (index < job.shape.size())
      redo_in_double(job, index, kPackLanes<T>, static_cast<T*>(job.y) + index, 1);
  }
}

// A thread reads kRuns runs before it computes any, to have enough loads in flight.
template <class T, bool kGradient, int kRegisters, int kRuns>
__global__ void __maxnreg__(kRegisters)
    lrn_channels_last(const __grid_constant__ LrnOperands<T> operands,
                      const math::Divisor channels) {
  constexpr int kRun = kPackLanes<T>, kHalo = kGradient ? 4 : 2, kStep = kThreads * kRun;
  const int64_t first = first_of_runs<T, kRuns>();
  const int64_t size = operands.job.shape.outer * channels.value();
  if (first >= size) return;
  const int runs = kRuns == 2 && first + kStep < size ? 2 : 1;

  Value<T> x[kRuns][kRun + 2 * kHalo], other[kRuns][kRun + 4], highest = 0;
  unrolled<kRuns>([&](int r) {
    const int64_t index = first + (r < runs ? r * kStep : 0), channel = channels.remainder(index);
    const RunEnds ends{channel > 0, channel + kRun < channels.value()};
    ends.read<kRun, kHalo>(operands.x() + index, x[r]);
    if (kGradient) ends.read<kRun, 2>(operands.dy() + index, other[r]);
  });
  unrolled<kRuns>([&](int r) {
    if (r >= runs) return;
    if (!kGradient && operands.bias()) {
      const int64_t channel = channels.remainder(first + r * kStep);
      const RunEnds ends{channel > 0, channel + kRun < channels.value()};
      ends.read<kRun, 2>(operands.bias() + channel, other[r]);
    }
    Value<T> y[kRun];
    highest = max_number(highest, lrn_five<kRun, kGradient>(operands, x[r], other[r], y));
    Pack<T>::round([&](int k) { return y[k]; }).store_aligned(operands.y() + first + r * kStep);
  });
  if (!operands.formula.covers(0, highest.v)) redo_runs<T, kRuns>(operands.job);
}

template <class T, bool kGradient>
bool try_channels_last(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  if (shape.inner != 1 || shape.channels % kPackLanes<T> != 0) return false;
#define LAST(n, f, g, r)                                                             \
  if (TUNE(L, 0) == n)                                                               \
    launch(lrn_channels_last<T, kGradient, kGradient ? g : f, r>,                    \
           {ceil_div(shape.size() / kPackLanes<T>, kThreads * r)}, stream, operands, \
           math::Divisor(shape.channels));
  LAST(0, 40, 56, 1)
  LAST(1, 48, 64, 2)
  LAST(2, 56, 72, 2) LAST(3, 64, 80, 2) LAST(4, 40, 96, 2) LAST(5, 32, 48, 1) return true;
}

}  // namespace ortact::cuda
