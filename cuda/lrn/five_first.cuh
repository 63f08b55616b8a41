// The window of five with the channels first. A thread takes a pack of pixels in a run of channels.
#pragma once

#include "cuda/lrn/five.cuh"

namespace ortact::cuda {

inline constexpr int kPlaneRun = 16, kPlaneThreads = 128;

struct PlanePlan {
  math::SmallDivisor packs, runs;  // in one plane, and in one sample
  int plane, channels, items;
  bool bias_in_packs;
};

// A last, short run begins early, with `repeated` channels that another thread writes.
template <int kPixels>
struct PlaneRun {
  ORTACT_MATH PlaneRun(const PlanePlan& plan, int item) {
    const int all_runs = plan.packs.quotient(item), own = plan.runs.remainder(all_runs) * kPlaneRun;
    channel = min(own, plan.channels - kPlaneRun);
    repeated = own - channel;
    index = (int64_t(plan.runs.quotient(all_runs)) * plan.channels + channel) * plan.plane +
            plan.packs.remainder(item) * kPixels;
  }

  int64_t index;
  int channel, repeated;
};

// Computes anew what the thread has written. Like redo_runs, it takes nothing from the fast path.
template <class T, int kPixels>
__device__ __noinline__ void redo_planes(const LrnJob& job, const PlanePlan& plan) {
  const PlaneRun<kPixels> run(plan, int(thread_index()));
  ORTACT_ROLLED
  for (int pixel = 0; pixel < kPixels; ++pixel) {
    const int64_t at = run.index + run.repeated * plan.plane + pixel;
    redo_in_double(job, at, kPlaneRun - run.repeated, static_cast<T*>(job.y) + at, plan.plane);
  }
}

// With fewer registers it spills, or no longer has all its loads in flight.
template <class T, bool kGradient, int kPixels>
__global__ void __maxnreg__(kPixels > 1 ? 128 : (sizeof(T) == 4 ? 80 : 64) + (kGradient ? 16 : 0))
    lrn_channels_first(const __grid_constant__ LrnOperands<T> operands,
                       const __grid_constant__ PlanePlan plan) {
  constexpr int kRun = kPlaneRun, kHalo = kGradient ? 4 : 2;
  using P = Pack<T, kPixels>;
  const int item = int(thread_index());
  if (item >= plan.items) return;
  const PlaneRun<kPixels> run(plan, item);
  const auto exists = [&](int k) {
    return k < 0 ? run.channel + k >= 0 : k < kRun || run.channel + k < plan.channels;
  };
  const auto read = [&](const T* tensor, auto& rows) {
    constexpr int kRows = sizeof(rows) / sizeof(P), kAbove = (kRows - kRun) / 2;
    down_planes<kRows>(tensor + (run.index - kAbove * plan.plane), plan.plane,
                       [&](int row, const T* from) {
                         rows[row] = exists(row - kAbove) ? P::load_aligned(from) : P{};
                       });
  };

  P x_rows[kRun + 2 * kHalo], dy_rows[kRun + 4];
  Value<T> other[kRun + 4], y[kPixels][kRun], highest = 0;
  read(operands.x(), x_rows);
  if (kGradient) read(operands.dy(), dy_rows);
  if (!kGradient && operands.bias()) {
    const T* bias = operands.bias() + run.channel;
    if (plan.bias_in_packs) {
      RunEnds{exists(-1), exists(kRun)}.read<kRun, 2>(bias, other);
    } else {
      unrolled<kRun + 4>([&](int k) { other[k] = exists(k - 2) ? widen(bias[k - 2]) : 0; });
    }
  }
  unrolled<kPixels>([&](int pixel) {
    Value<T> x[kRun + 2 * kHalo];
    unrolled<kRun + 2 * kHalo>([&](int k) { x[k] = x_rows[k][pixel]; });
    if (kGradient) unrolled<kRun + 4>([&](int k) { other[k] = dy_rows[k][pixel]; });
    highest = max_number(highest, lrn_five<kRun, kGradient>(operands, x, other, y[pixel]));
  });
  const auto write_from = [&](int first) {
    down_planes<kRun>(operands.y() + run.index, plan.plane, [&](int k, T* to) {
      if (k >= first) P::round([&](int pixel) { return y[pixel][k]; }).store_aligned(to);
    });
  };
  run.repeated == 0 ? write_from(0) : write_from(run.repeated);
  if (!operands.formula.covers(0, highest.v)) redo_planes<T, kPixels>(operands.job, plan);
}

template <class T, bool kGradient, int kPixels>
bool try_pixels(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  const int64_t packs = shape.inner / kPixels, runs = ceil_div(shape.channels, kPlaneRun);
  const int64_t items = shape.outer * runs * packs;
  const bool aligned = tensors_are_aligned(operands.job);
  if (items > 1 << 30 || (kPixels > 1 && (!aligned || shape.inner % kPixels != 0))) return false;
  const PlanePlan plan{math::SmallDivisor(int(packs)),
                       math::SmallDivisor(int(runs)),
                       int(shape.inner),
                       int(shape.channels),
                       int(items),
                       aligned && shape.channels % kPlaneRun == 0};
  launch(lrn_channels_first<T, kGradient, kPixels>, {ceil_div(items, kPlaneThreads), kPlaneThreads},
         stream, operands, plan);
  return true;
}

template <class T, bool kGradient>
bool try_channels_first(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  const int64_t repeated = -shape.channels & (kPlaneRun - 1);
  if (shape.channels < std::max<int64_t>(kPlaneRun, 3 * repeated) || shape.channels > 1 << 30 ||
      shape.inner < 32 || shape.inner > 1 << 24) {
    return false;
  }
  return try_pixels<T, kGradient, (kGradient ? 4 : 8) / sizeof(T)>(operands, stream) ||
         try_pixels<T, kGradient, 1>(operands, stream);
}

}  // namespace ortact::cuda
