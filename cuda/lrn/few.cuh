// A few channels, which one thread holds whole.
#pragma once

#include "cuda/lrn/window.cuh"
#include "cuda/stacks.cuh"

namespace ortact::cuda {

inline constexpr int kFewChannels = 8;

// For more than kMost / 2 channels. Returns the highest sum of squares.
template <int kMost, bool kGradient, class T>
ORTACT_MATH Value<T> lrn_stack(const LrnOperands<T>& operands, const StackPlan<T>& plan,
                               const Stack<T>& stack) {
  using V = Value<T>;
  const int before = int(operands.job.window.before), after = int(operands.job.window.after);
  const int pitch = plan.columns.pitch;
  const auto exists = [&](int k) { return k <= kMost / 2 || k < plan.x_height; };
  const auto read = [&](const T* from, int step, V* run) {
    unrolled<kMost>([&](int k) { run[k] = exists(k) ? widen(from[k * step]) : 0; });
  };
  const auto sum_windows = [](const V* terms, int back, int forth, V* sums) {
    unrolled<kMost>([&](int k) { sums[k] = terms[k]; });
    unrolled<kMost>([&](int distance) {
      unrolled<kMost>([&](int k) {
        if (distance == 0 || k < distance) return;
        if (distance <= back) sums[k] = sums[k] + terms[k - distance];
        if (distance <= forth) sums[k - distance] = sums[k - distance] + terms[k];
      });
    });
  };

  V x[kMost], terms[kMost], sums[kMost], y[kMost], highest = 0;
  read(stack.x, pitch, x);
  if (!kGradient && operands.bias()) {
    read(operands.bias(), 1, terms);
    unrolled<kMost>([&](int k) { x[k] = at_least(x[k] + terms[k], 0); });
  }
  unrolled<kMost>([&](int k) { terms[k] = x[k] * x[k]; });
  sum_windows(terms, before, after, sums);
  unrolled<kMost>([&](int k) { highest = max_number(highest, sums[k]); });
  if constexpr (kGradient) {
    read(stack.dy, pitch, y);
    gradient_terms<kMost>(operands.formula, sums, x, y, y, terms);
    unrolled<kMost>([&](int k) { terms[k] = exists(k) ? terms[k] : 0; });
    sum_windows(terms, after, before, sums);
    unrolled<kMost>([&](int k) { y[k] = operands.formula.gradient(y[k], x[k], sums[k]); });
  } else {
    normalize<kMost>(operands.formula, sums, x, y);
  }
  unrolled<kMost>([&](int k) {
    if (exists(k)) stack.y[k * pitch] = T(y[k].v);
  });
  return highest;
}

template <class T, bool kGradient>
__global__ void __maxnreg__(sizeof(T) == 8 ? 96
                            : kGradient    ? 64
                                           : 48)
    lrn_few(const __grid_constant__ LrnOperands<T> operands,
            const __grid_constant__ StackPlan<T> plan) {
  with_stacks<kGradient, 1>(plan, [&](auto for_stacks) {
    Value<T> highest = 0;
    const auto run = [&](auto most) {
      for_stacks([&](const Stack<T>& stack) {
        highest =
            max_number(highest, lrn_stack<decltype(most)::value, kGradient>(operands, plan, stack));
      });
    };
    const int channels = plan.x_height;
    if (channels <= 2) {
      channels == 1 ? run(std::integral_constant<int, 1>{}) : run(std::integral_constant<int, 2>{});
    } else {
      channels <= 4 ? run(std::integral_constant<int, 4>{})
                    : run(std::integral_constant<int, kFewChannels>{});
    }
    if (operands.formula.covers(0, highest.v)) return;
    for_stacks([&](const Stack<T>& stack) {
      const int64_t row = (plan.first_row() + stack.row) * channels;
      const int64_t index = row * plan.columns.stride + plan.columns.first_column() + stack.column;
      redo_in_double(operands.job, index, channels, stack.y, plan.columns.pitch);
    });
  });
}

template <class T, bool kGradient>
bool try_few(const LrnOperands<T>& operands, const Stream& stream) {
  const Shape& shape = operands.job.shape;
  if (shape.channels > kFewChannels || !operands.zeros_can_pad()) return false;
  const StackPlan<T> plan(operands.job, shape, int(shape.channels));
  launch(lrn_few<T, kGradient>, plan.grid(), stream, operands, plan);
  return true;
}

}  // namespace ortact::cuda
