// The window of five with the channels first. A thread takes a pack of pixels in a run of channels.
#pragma once

#include "cuda/lrn/five.cuh"

namespace ortact::cuda {

inline constexpr int kPlaneRun = 16, kPlaneThreads = 128;

struct PlanePlan {
  math::SmallDivisor packs, runs;  // in one plane, and in one sample
  int plane, items;
};

// One thread's pixels in the planes of its run. Each plane begins kSkew elements later within a
// pack than the one before, yet memory is moved in aligned packs: a thread reads two, and writes
// one that it completes with pixels of the previous lane. Each warp's first lane then only repeats
// the work of the previous warp's last.
template <class T, int kPixels, int kSkew>
struct PlanePixels {
  using P = Pack<T, kPixels>;

  int plane, first, run;
  int64_t index;
  bool writes;

  ORTACT_MATH explicit PlanePixels(const PlanePlan& plan) : plane(plan.plane) {
    const int thread = int(thread_index()), place = kSkew ? thread - thread / 32 - 1 : thread;
    const int item = kSkew ? min(max(place, 0), plan.items - 1) : place;
    const int all_runs = plan.packs.quotient(item);
    first = plan.packs.remainder(item) * kPixels;
    run = plan.runs.remainder(all_runs);
    index = int64_t(all_runs) * (kPlaneRun * plane) + first;
    writes = place < plan.items && (kSkew == 0 || thread % 32 != 0);
  }

  static ORTACT_MATH int shift(int k) { return k * kSkew & (kPixels - 1); }

  ORTACT_MATH bool exists(int pixel) const {
    return kSkew == 0 || unsigned(first + pixel) < unsigned(plane);
  }

  ORTACT_MATH P read(const T* tensor, int k, bool wanted) const {
    const T* from = tensor + index + (k * plane - shift(k));
    const P low = wanted && exists(0) ? P::load_aligned(from) : P{};
    if (shift(k) == 0) return low;
    const P high = wanted && exists(kPixels - shift(k)) ? P::load_aligned(from + kPixels) : P{};
    return P::window(low, high, shift(k));
  }

  // The whole warp calls this.
  ORTACT_MATH void write(T* tensor, int k, const P& own) const {
    const int back = shift(k);
    const P pack = back ? P::window(own.of_previous_lane(), own, kPixels - back) : own;
    T* to = tensor + index + (k * plane - back);
    if (writes && exists(-back) && exists(kPixels - 1 - back)) return pack.store_aligned(to);
    if constexpr (kSkew != 0) {
      if (!writes) return;
      unrolled<kPixels>([&](int i) {
        if (exists(i - back)) to[i] = pack.element(i);
      });
    }
  }
};

// Computes anew what the thread has written. Like redo_runs, it takes nothing from the fast path.
template <class T, int kPixels, int kSkew>
__device__ __noinline__ void redo_planes(const LrnJob& job, const PlanePlan& plan) {
  const PlanePixels<T, kPixels, kSkew> pixels(plan);
  ORTACT_ROLLED
  for (int i = 0; i < kPlaneRun * kPixels; ++i) {
    const int k = i / kPixels, pixel = i % kPixels - pixels.shift(k);
    const int64_t at = pixels.index + k * pixels.plane + pixel;
    if (pixels.exists(pixel)) redo_in_double(job, at, 1, static_cast<T*>(job.y) + at, 1);
  }
}

// The fewest registers that avoid spills, which cost up to half the bandwidth.
template <class T, bool kGradient, int kPixels, int kSkew>
__global__ void __maxnreg__(kPixels > 1 ? 128
                            : kGradient ? 96
                                        : 64)
    lrn_channels_first(const __grid_constant__ LrnOperands<T> operands,
                       const __grid_constant__ PlanePlan plan) {
  constexpr int kRun = kPlaneRun, kHalo = kGradient ? 4 : 2;
  using P = Pack<T, kPixels>;
  const PlanePixels<T, kPixels, kSkew> pixels(plan);
  if (kSkew == 0 && !pixels.writes) return;
  const RunEnds ends{pixels.run > 0, pixels.run + 1 < plan.runs.value()};
  const auto read = [&](const T* from, auto& rows) {
    constexpr int kRows = sizeof(rows) / sizeof(P);
    unrolled<kRows>([&](int row) {
      const int k = row - (kRows - kRun) / 2;
      rows[row] = pixels.read(from, k, k < 0 ? ends.has_left : k < kRun || ends.has_right);
    });
  };

  P x_rows[kRun + 2 * kHalo], dy_rows[kRun + 4];
  Value<T> other[kRun + 4], y[kPixels][kRun], highest = 0;
  read(operands.x(), x_rows);
  if (kGradient) read(operands.dy(), dy_rows);
  if (!kGradient && operands.bias()) ends.read<kRun, 2>(operands.bias() + pixels.run * kRun, other);
  unrolled<kPixels>([&](int pixel) {
    Value<T> x[kRun + 2 * kHalo];
    unrolled<kRun + 2 * kHalo>([&](int k) { x[k] = x_rows[k][pixel]; });
    if (kGradient) unrolled<kRun + 4>([&](int k) { other[k] = dy_rows[k][pixel]; });
    highest = max_number(highest, lrn_five<kRun, kGradient>(operands, x, other, y[pixel]));
  });
  unrolled<kRun>([&](int k) {
    pixels.write(operands.y(), k, P::round([&](int pixel) { return y[pixel][k]; }));
  });

  if (kSkew) highest = max_number(highest, __shfl_up_sync(~0u, highest.v, 1));
  if (pixels.writes && !operands.formula.covers(0, highest.v))
    redo_planes<T, kPixels, kSkew>(operands.job, plan);
}

template <class T, bool kGradient, int kPixels, int kSkew = 0>
bool try_pixels(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  const int64_t packs = ceil_div(shape.inner + (kSkew ? kPixels - 1 : 0), kPixels);
  const int64_t runs = shape.channels / kPlaneRun, items = shape.outer * runs * packs;
  if (shape.inner % kPixels != kSkew || items > 1 << 30) return false;
  const PlanePlan plan{math::SmallDivisor(int(packs)), math::SmallDivisor(int(runs)),
                       int(shape.inner), int(items)};
  const int64_t blocks = ceil_div(items, kPlaneThreads - (kSkew ? kPlaneThreads / 32 : 0));
  launch(lrn_channels_first<T, kGradient, kPixels, kSkew>, {blocks, kPlaneThreads}, stream,
         operands, plan);
  return true;
}

// Only float32's forward pass gains more from whole packs than a skew costs.
template <class T, bool kGradient>
bool try_channels_first(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  if (shape.channels % kPlaneRun != 0 || shape.inner < 32 || shape.inner > 1 << 24) return false;
  constexpr int kPixels = (kGradient ? 4 : 8) / sizeof(T);
  if (try_pixels<T, kGradient, kPixels>(operands, stream)) return true;
  if constexpr (sizeof(T) == 4 && !kGradient) {
    return try_pixels<T, kGradient, kPixels, 1>(operands, stream);
  } else {
    return try_pixels<T, kGradient, 1>(operands, stream);
  }
}

}  // namespace ortact::cuda
