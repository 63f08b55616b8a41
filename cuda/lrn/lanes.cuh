// Channels last, of any number and alignment. A warp takes consecutive elements, a run for each
// lane, and shuffles bring in the other lanes' shares of each window.
#pragma once

#include <numeric>

#include "cuda/launch.cuh"
#include "cuda/lrn/links.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

inline constexpr int kLaneThreads = 128;

// A thread works on so many runs at once, which share the cost of its branches.
template <class T>
inline constexpr int kLaneRuns = sizeof(T) == 2 ? 2 : 1;

// A block writes a span of elements at a time, counted from the pack that holds y's first. Its
// spans lie whole pixels apart, so a thread's runs all have the same channels. The `ghosts` lanes
// at each end of a warp only serve their neighbours.
struct LanePlan {
  math::Divisor channels;
  int64_t size;
  int before, after, ghosts, misalignment, span, spans;
  // From the second span on, so many can be moved in whole packs.
  unsigned packed_reads, packed_writes;

  ORTACT_MATH bool is_own() const { return threadIdx.x % 32 - ghosts < 32u - 2 * ghosts; }

  // Where this thread's run begins.
  ORTACT_MATH int64_t index(int span_number) const {
    const int run = threadIdx.x - (threadIdx.x / 32 * 2 + 1) * ghosts;
    return int64_t(span_number) * span + (run * kLaneRun - misalignment);
  }

  // A bit for each of the run's elements that lies in the tensor.
  ORTACT_MATH unsigned existing(int64_t index) const {
    const auto below = [](int64_t count) {
      return (1u << int(min(max(count, int64_t{0}), int64_t{kLaneRun}))) - 1;
    };
    return below(size - index) & ~below(-index);
  }
};

// Elements outside the tensor read as zeros.
template <int kRuns, class T>
ORTACT_MATH void read_runs(const T* tensor, const LanePlan& plan, const int* spans, Value<T>* to) {
  constexpr int kLanes = kPackLanes<T>;
  if (spans[0] > 0 && spans[kRuns - 1] <= plan.packed_reads) {
    return unrolled<kRuns * kLaneRun / kLanes>([&](int p) {
      const int first = p * kLanes;
      const auto pack =
          Pack<T>::load_aligned(tensor + plan.index(spans[first / kLaneRun]) + first % kLaneRun);
      unrolled<kLanes>([&](int k) { to[first + k] = pack[k]; });
    });
  }
  unrolled<kRuns>([&](int r) {
    const int64_t index = plan.index(spans[r]);
    const unsigned mask = plan.existing(index);
    unrolled<kLaneRun>(
        [&](int k) { to[r * kLaneRun + k] = mask >> k & 1 ? widen(tensor[index + k]) : 0; });
  });
}

template <int kRuns, class T>
ORTACT_MATH void write_runs(T* tensor, const LanePlan& plan, const int* spans, const Value<T>* y) {
  constexpr int kLanes = kPackLanes<T>;
  if (spans[0] > 0 && spans[kRuns - 1] <= plan.packed_writes) {
    return unrolled<kRuns * kLaneRun / kLanes>([&](int p) {
      const int first = p * kLanes;
      const auto pack = Pack<T>::round([&](int k) { return y[first + k]; });
      pack.store_aligned(tensor + plan.index(spans[first / kLaneRun]) + first % kLaneRun);
    });
  }
  unrolled<kRuns>([&](int r) {
    const int64_t index = plan.index(spans[r]);
    const unsigned mask = plan.existing(index);
    unrolled<kLaneRun>([&](int k) {
      if (mask >> k & 1) tensor[index + k] = T(y[r * kLaneRun + k].v);
    });
  });
}

// Finds the thread's place anew: an argument would be spilled to memory on the fast path too.
template <class T>
__device__ __noinline__ void redo_lane(const LrnOperands<T>& operands, const LanePlan& plan) {
  for (int span = blockIdx.x; span < plan.spans; span += gridDim.x) {
    const int64_t run = plan.index(span);
    for (int64_t i = max(run, int64_t{0}); i < min(run + kLaneRun, plan.size); ++i) {
      if (!is_nan(widen(operands.x()[i]))) redo_in_double(operands.job, i, 1, operands.y() + i, 1);
    }
  }
}

template <class T, bool kGradient>
__global__ void __maxnreg__(kInDouble<T>     ? 168
                            : sizeof(T) == 4 ? 80
                            : kGradient      ? 128
                                             : 96)
    lrn_lanes(const __grid_constant__ LrnOperands<T> operands,
              const __grid_constant__ LanePlan plan) {
  using V = Value<T>;
  constexpr int kRuns = kLaneRuns<T>, kCount = kRuns * kLaneRun;
  const auto prefetch = [&](int span) {
    if (span == 0 || span > plan.packed_writes) return;
    instruction::prefetch(operands.x() + plan.index(span));
    if (kGradient) instruction::prefetch(operands.dy() + plan.index(span));
  };
  unrolled<kRuns>([&](int r) { prefetch(blockIdx.x + r * gridDim.x); });

  const int channels = int(plan.channels.value());
  int channel[kLaneRun] = {
      int(plan.channels.remainder(plan.index(blockIdx.x) + int64_t{64} * channels))};
  unrolled<kLaneRun - 1>(
      [&](int k) { channel[k + 1] = channel[k] + 1 == channels ? 0 : channel[k] + 1; });
  const PixelLinks<V> links(channel, channels);
  V bias[kLaneRun];
  if (!kGradient && operands.bias())
    unrolled<kLaneRun>([&](int k) { bias[k] = widen(operands.bias()[channel[k]]); });

  V lowest = INFINITY, highest = 0;
  ORTACT_ROLLED
  for (int first = blockIdx.x; first < plan.spans; first += kRuns * gridDim.x) {
    int spans[kRuns];  // past the end, the first is repeated
    unrolled<kRuns>([&](int r) {
      const int span = first + r * gridDim.x;
      spans[r] = span < plan.spans ? span : first;
      prefetch(span + kRuns * gridDim.x);
    });
    V x[kCount], y[kCount], terms[kCount], sums[kCount];
    read_runs<kRuns>(operands.x(), plan, spans, x);
    if (kGradient) read_runs<kRuns>(operands.dy(), plan, spans, y);
    if (!kGradient && operands.bias())
      unrolled<kCount>([&](int k) { x[k] = at_least(x[k] + bias[k % kLaneRun], 0); });
    unrolled<kCount>([&](int k) { terms[k] = x[k] * x[k]; });
    links.template sum_windows<kRuns>(plan.before, plan.after, terms, sums);
    unrolled<kCount>([&](int k) { highest = larger(highest, sums[k]); });
    if (!operands.zeros_can_pad())
      unrolled<kCount>([&](int k) { lowest = min_number(lowest, sums[k]); });
    if constexpr (kGradient) {
      gradient_terms<kCount>(operands.formula, highest, sums, x, y, y, terms);
      links.template sum_windows<kRuns>(plan.after, plan.before, terms, sums);
      unrolled<kCount>([&](int k) {
        highest = mul_add(sums[k], V(0), highest);  // NaN unless the sum is finite
        y[k] = operands.formula.gradient(y[k], x[k], sums[k]);
      });
    } else {
      normalize<kCount>(operands.formula, sums, x, y);
    }
    if (plan.is_own()) write_runs<kRuns>(operands.y(), plan, spans, y);
  }

  if (__any_sync(~0u, !operands.formula.covers(lowest.v, highest.v)) && plan.is_own())
    redo_lane(operands, plan);
}

template <class T, bool kGradient>
bool try_lanes(const LrnOperands<T>& operands, const Stream& stream) {
  const LrnJob& job = operands.job;
  const int64_t channels = job.shape.channels, size = job.shape.size();
  const int64_t before = job.window.before, after = job.window.after;
  if ((job.shape.inner != 1 && channels != 1) || channels > 1 << 30 || size > int64_t{1} << 38 ||
      std::max(before, after) > kLaneReach) {
    return false;
  }
  const int offset = misalignment(operands.y());
  const bool whole_pixels = offset == 0 && 32 * kLaneRun % channels == 0;
  const int64_t halo = whole_pixels ? 0 : kGradient ? before + after : std::max(before, after);
  const int ghosts = int(ceil_div(halo, kLaneRun)),
            span = (kLaneThreads - kLaneThreads / 16 * ghosts) * kLaneRun;
  const int64_t spans = ceil_div(size + offset, span), period = channels / std::gcd(channels, span);
  const int runs = kLaneRuns<T> * turns_for(spans * kLaneThreads / kLaneRuns<T>, 8 / kLaneRuns<T>);
  const int64_t blocks = std::min(ceil_div(spans, runs * period) * period, spans);
  const bool aligned =
      misalignment(operands.x()) == offset && (!kGradient || misalignment(operands.dy()) == offset);
  const auto inner_spans = unsigned(std::max<int64_t>((size - ghosts * kLaneRun) / span - 1, 0));
  const LanePlan plan{math::Divisor(channels),
                      size,
                      int(before),
                      int(after),
                      ghosts,
                      offset,
                      span,
                      int(spans),
                      aligned ? inner_spans : 0,
                      inner_spans};
  launch(lrn_lanes<T, kGradient>, {blocks, kLaneThreads}, stream, operands, plan);
  return true;
}

}  // namespace ortact::cuda
