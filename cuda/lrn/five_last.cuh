// The window of five with the channels last. A run is one pack.
#pragma once

#include "cuda/lrn/five.cuh"

namespace ortact::cuda {

// A thread reads two runs before it computes either, to have enough loads in flight. The half
// types' gradient lacks the registers for that.
template <class T, bool kGradient>
inline constexpr int kLastRuns = kGradient && sizeof(T) == 2 ? 1 : 2;

template <class T, bool kGradient>
ORTACT_MATH int64_t run_index(int run) {
  const int64_t block = reversed_block_index() * kLastRuns<T, kGradient> + run;
  return (block * kThreads + threadIdx.x) * kPackLanes<T>;
}

// Finds the thread's place anew: an argument would be spilled to memory on the fast path too.
template <class T, bool kGradient>
__device__ __noinline__ void redo_runs(const LrnJob& job) {
  for (int run = 0; run < kLastRuns<T, kGradient>; ++run) {
    const int64_t index = run_index<T, kGradient>(run);
    if (index < job.shape.size())
      redo_in_double(job, index, kPackLanes<T>, static_cast<T*>(job.y) + index, 1);
  }
}

template <class T, bool kGradient>
__global__ void __maxnreg__(sizeof(T) == 2 ? 48
                            : kGradient    ? 64
                                           : 40)
    lrn_channels_last(const __grid_constant__ LrnOperands<T> operands,
                      const math::Divisor channels) {
  constexpr int kRun = kPackLanes<T>, kHalo = kGradient ? 4 : 2, kStep = kThreads * kRun;
  constexpr int kRuns = kLastRuns<T, kGradient>;
  const int64_t first = run_index<T, kGradient>(0);
  const int64_t size = operands.job.shape.outer * channels.value();
  if (first >= size) return;
  const int runs = kRuns == 2 && first + kStep < size ? 2 : 1;
  const auto ends_at = [&](int64_t channel) {
    return RunEnds{channel > 0, channel + kRun < channels.value()};
  };

  Value<T> x[kRuns][kRun + 2 * kHalo], other[kRuns][kRun + 4], highest = 0;
  unrolled<kRuns>([&](int r) {
    const int64_t index = first + (r < runs ? r * kStep : 0);
    const RunEnds ends = ends_at(channels.remainder(index));
    ends.read<kRun, kHalo>(operands.x() + index, x[r]);
    if (kGradient) ends.read<kRun, 2>(operands.dy() + index, other[r]);
  });
  unrolled<kRuns>([&](int r) {
    if (r >= runs) return;
    if (!kGradient && operands.bias()) {
      const int64_t channel = channels.remainder(first + r * kStep);
      const RunEnds ends = ends_at(channel);
      ends.read<kRun, 2>(operands.bias() + channel, other[r]);
    }
    Value<T> y[kRun];
    highest = max_number(highest, lrn_five<kRun, kGradient>(operands, x[r], other[r], y));
    Pack<T>::round([&](int k) { return y[k]; }).store_aligned(operands.y() + first + r * kStep);
  });
  if (!operands.formula.covers(0, highest.v)) redo_runs<T, kGradient>(operands.job);
}

template <class T, bool kGradient>
bool try_channels_last(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  if (shape.inner != 1 || shape.channels % kPackLanes<T> != 0 || !tensors_are_aligned(operands.job))
    return false;
  const Grid grid{ceil_div(shape.size() / kPackLanes<T>, kThreads * kLastRuns<T, kGradient>)};
  launch(lrn_channels_last<T, kGradient>, grid, stream, operands, math::Divisor(shape.channels));
  return true;
}

}  // namespace ortact::cuda
