// A few channels, which one thread holds whole, for several pixels.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/lrn/window.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

inline constexpr int kFewChannels = 8, kFewThreads = 128;

// A thread's pixels, which lie a block's width apart.
template <class T, bool kGradient>
ORTACT_INLINE constexpr int few_pixels(int channels) {
  const int elements = (kGradient ? 12 : 16) / (kInDouble<T> ? 2 : 1);
  return elements > channels ? elements / channels : 1;
}

struct FewPlan {
  math::SmallDivisor plane;
  int pixels, channels, before, after;
};

// A block's pixels. Their offsets count from the start of its first sample.
struct FewPixels {
  ORTACT_MATH FewPixels(const FewPlan& plan, int per_thread) : plan(plan) {
    const int first = int(reversed_block_index()) * per_thread * kFewThreads;
    const int sample = plan.plane.quotient(first), passed = sample * plan.plane.value();
    origin = int64_t(passed) * plan.channels;
    own = first - passed + threadIdx.x;
    end = plan.pixels - passed;
  }

  ORTACT_MATH bool exists(int p) const { return own + p * kFewThreads < end; }

  // Past the last pixel, threads repeat it.
  ORTACT_MATH int offset(int p) const {
    const int pixel = min(own + p * kFewThreads, end - 1);
    return pixel + plan.plane.quotient(pixel) * ((plan.channels - 1) * plan.plane.value());
  }

  const FewPlan& plan;
  int64_t origin;
  int own, end;
};

// Finds the thread's place anew: an argument would be spilled to memory on the fast path too.
template <class T, bool kGradient>
__device__ __noinline__ void redo_few(const LrnJob& job, const FewPlan& plan) {
  const int count = few_pixels<T, kGradient>(plan.channels);
  const FewPixels pixels(plan, count);
  for (int p = 0; p < count && pixels.exists(p); ++p) {
    const int64_t index = pixels.origin + pixels.offset(p);
    redo_in_double(job, index, plan.channels, static_cast<T*>(job.y) + index, job.shape.inner);
  }
}

// Returns whether the fast formulas held.
template <int kChannels, bool kGradient, class T>
ORTACT_MATH bool lrn_pixels(const LrnOperands<T>& operands, const FewPlan& plan) {
  using V = Value<T>;
  constexpr int kPixels = few_pixels<T, kGradient>(kChannels), kCount = kPixels * kChannels;
  const FewPixels pixels(plan, kPixels);
  const auto for_elements = [&](auto* tensor, auto visit) {
    unrolled<kChannels>([&](int c) {
      auto* plane = instruction::pin_global(tensor + pixels.origin + c * plan.plane.value());
      unrolled<kPixels>([&](int p) { visit(p, p * kChannels + c, plane + pixels.offset(p)); });
    });
  };
  const auto read = [&](const T* tensor, V* values) {
    for_elements(tensor, [&](int, int k, const T* element) { values[k] = widen(*element); });
  };
  const auto sum_windows = [](const V* terms, int back, int forth, V* sums) {
    unrolled<kCount>([&](int k) { sums[k] = terms[k]; });
    unrolled<kChannels>([&](int distance) {
      const auto for_pairs = [&](auto add) {
        unrolled<kCount>([&](int k) {
          if (distance > 0 && k % kChannels >= distance) add(k - distance, k);
        });
      };
      if (distance <= back)
        for_pairs([&](int low, int high) { sums[high] = sums[high] + terms[low]; });
      if (distance <= forth)
        for_pairs([&](int low, int high) { sums[low] = sums[low] + terms[high]; });
    });
  };

  V x[kCount], y[kCount], terms[kCount], sums[kCount], highest = 0;
  read(operands.x(), x);
  if (kGradient) read(operands.dy(), y);
  if (!kGradient && operands.bias())
    unrolled<kCount>(
        [&](int k) { x[k] = at_least(x[k] + widen(operands.bias()[k % kChannels]), 0); });
  unrolled<kCount>([&](int k) { terms[k] = x[k] * x[k]; });
  sum_windows(terms, plan.before, plan.after, sums);
  unrolled<kCount>([&](int k) { highest = max_number(highest, sums[k]); });
  if constexpr (kGradient) {
    gradient_terms<kCount>(operands.formula, highest, sums, x, y, y, terms);
    sum_windows(terms, plan.after, plan.before, sums);
    unrolled<kCount>([&](int k) { y[k] = operands.formula.gradient(y[k], x[k], sums[k]); });
  } else {
    normalize<kCount>(operands.formula, sums, x, y);
  }
  for_elements(operands.y(), [&](int p, int k, T* element) {
    if (pixels.exists(p)) *element = T(y[k].v);
  });
  return operands.formula.covers(0, highest.v);
}

template <class T, bool kGradient>
__global__ void __maxnreg__(kInDouble<T> ? 96 : 72)
    lrn_few(const __grid_constant__ LrnOperands<T> operands, const __grid_constant__ FewPlan plan) {
  bool covered;
  with_constant<2, kFewChannels>(plan.channels, [&](auto channels) {
    covered = lrn_pixels<decltype(channels)::value, kGradient>(operands, plan);
  });
  if (!covered) redo_few<T, kGradient>(operands.job, plan);
}

template <class T, bool kGradient>
bool try_few(const LrnOperands<T>& operands, const Stream& stream) {
  const LrnJob& job = operands.job;
  const Shape& shape = job.shape;
  if (shape.channels < 2 || shape.channels > kFewChannels || shape.inner > 1 << 27 ||
      shape.outer * shape.inner > 1 << 30 || !operands.zeros_can_pad()) {
    return false;
  }
  const FewPlan plan{math::SmallDivisor(int(shape.inner)), int(shape.outer * shape.inner),
                     int(shape.channels), int(job.window.before), int(job.window.after)};
  const int per_block = few_pixels<T, kGradient>(plan.channels) * kFewThreads;
  launch(lrn_few<T, kGradient>, {ceil_div(plan.pixels, per_block), kFewThreads}, stream, operands,
         plan);
  return true;
}

}  // namespace ortact::cuda
