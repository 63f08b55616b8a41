// Maxout and its gradient, on X seen as [rows, groups, width].
#include "cuda/bias.cuh"
#include "cuda/stacks.cuh"
#include "math/maximum.h"

namespace ortact::cuda {
namespace {

// One pack of outputs. read(j, values) widens a candidate and adds its bias. `dy` and `y` point to
// the pack's own elements, the gradient's candidates being `step` apart.
template <int kLanes, bool kGradient, class T, class Index, class Read>
ORTACT_MATH void compete(Index groups, Read read, const T* dy, T* y, Index step) {
  using P = Pack<T, kLanes>;
  const P upstream = kGradient ? P::load_aligned(dy) : P{};
  Value<T> best[kLanes], next[kLanes];
  Index winner[kLanes] = {};
  read(0, best);
#pragma unroll 4
  for (Index j = 1; j < groups; ++j) {
    read(j, next);
    unrolled<kLanes>([&](int k) {
      if constexpr (kGradient) {
        math::challenge(next[k], j, best[k], winner[k]);
      } else {
        best[k] = larger(best[k], next[k]);
      }
    });
  }
  if constexpr (!kGradient) {
    P::round([&](int k) { return best[k]; }).store_aligned(y);
  } else {
#pragma unroll 4
    for (Index j = 0; j < groups; ++j) {
      P::round([&](int k) {
        return select(winner[k] == j, upstream[k], 0);
      }).store_aligned(y + j * step);
    }
  }
}

// Straight from global memory, for rows of whole packs. kGroups is 0 if only known at run time.
template <class T, int kLanes, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads)
    maxout_packs(const MaxoutJob job, const ChannelBias<T> bias, const math::Divisor width,
                 const int64_t outputs) {
  using P = Pack<T, kLanes>;
  const int64_t output = thread_index() * kLanes;
  if (output >= outputs) return;
  const int64_t groups = kGroups ? kGroups : job.groups, step = width.value();
  const int64_t input = output + width.quotient(output) * (groups - 1) * step;
  const T* x = static_cast<const T*>(job.x) + input;
  P held[kGroups + 1];
  unrolled<kGroups>([&](int j) { held[j] = P::load_aligned(x + j * step); });
  const auto read = [&](int64_t j, Value<T>* values) {
    const P candidate = kGroups ? held[j] : P::load_aligned(x + j * step);
    unrolled<kLanes>([&](int k) { values[k] = candidate[k]; });
    if (!bias) return;
    const P biases = bias.template run<P>(input + j * step);
    unrolled<kLanes>([&](int k) { values[k] = values[k] + biases[k]; });
  };
  compete<kLanes, kGradient>(groups, read, static_cast<const T*>(job.dy) + output,
                             static_cast<T*>(job.y) + (kGradient ? input : output), step);
}

// A stack's first channel grows with its row if rivals are neighbours, else with its column.
template <class T>
struct StackBias {
  explicit StackBias(const MaxoutJob& job)
      : values(static_cast<const T*>(job.bias)),
        strided(job.strided),
        rival_step(strided ? int(job.shape.channels / job.groups) : 1),
        wide_divisor(strided ? job.shape.inner : job.shape.channels / job.groups),
        divisor(int(std::min(wide_divisor.value(), kLargest))) {}

  static constexpr int64_t kLargest = 1 << 30;

  const T* values;
  bool strided;
  int rival_step;
  math::Divisor wide_divisor;
  math::SmallDivisor divisor;
};

// Through shared memory, for every other width.
template <class T, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads)
    maxout_stacks(const __grid_constant__ StackPlan<T> plan, const StackBias<T> bias) {
  const int groups = kGroups ? kGroups : plan.x_height, pitch = plan.columns.pitch;
  const auto run = [&](const Stack<T>& stack, auto add_bias) {
    const auto read = [&](int j, Value<T>* value) {
      *value = add_bias(j, widen(stack.x[j * pitch]));
    };
    compete<1, kGradient>(groups, read, stack.dy, stack.y, pitch);
  };
  with_stacks<kGradient, kGroups ? 4 : 1, 1>(plan, [&](auto for_stacks) {
    if (!bias.values) {
      return for_stacks(
          [&](const Stack<T>& stack) { run(stack, [](int, Value<T> x) { return x; }); });
    }
    const int64_t origin = bias.strided ? plan.columns.first_column() : plan.first_row();
    const int phase = int(bias.wide_divisor.remainder(origin));
    const int passed = int(bias.wide_divisor.quotient(origin));
    for_stacks([&](const Stack<T>& stack) {
      const int place = phase + (bias.strided ? stack.column : stack.row);
      const int channel = bias.strided ? passed + bias.divisor.quotient(place)
                                       : bias.divisor.remainder(place) * groups;
      run(stack, [&](int j, Value<T> x) {
        return x + widen(__ldg(bias.values + channel + j * bias.rival_step));
      });
    });
  });
}

template <class T, int kGroups, bool kGradient>
void choose_kernel(const MaxoutJob& job, const Stream& stream) {
  constexpr int kLanes = kPackLanes<T>;
  const int64_t width = job.width(), outputs = job.rows() * width;
  const auto in_packs = [&](auto kernel, int lanes) {
    launch(kernel, {ceil_div(outputs / lanes, kThreads)}, stream, job, ChannelBias<T>(job),
           math::Divisor(width), outputs);
  };
  if (width % kLanes == 0 && width >= 2 * kLanes && tensors_are_aligned(job)) {
    return in_packs(maxout_packs<T, kLanes, kGroups, kGradient>, kLanes);
  }
  if (job.groups > StackPlan<T>::kTallest ||
      (job.bias && std::max(job.shape.channels, job.shape.inner) > StackBias<T>::kLargest)) {
    return in_packs(maxout_packs<T, 1, 0, kGradient>, 1);
  }
  const StackPlan<T> plan(job, {job.rows(), job.groups, width}, 1);
  launch(maxout_stacks<T, kGroups, kGradient>, plan.grid(), stream, plan, StackBias<T>(job));
}

}  // namespace

void run(const MaxoutJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    if (job.groups == 2) {
      job.dy ? choose_kernel<T, 2, true>(job, stream) : choose_kernel<T, 2, false>(job, stream);
    } else {
      job.dy ? choose_kernel<T, 0, true>(job, stream) : choose_kernel<T, 0, false>(job, stream);
    }
  });
}

}  // namespace ortact::cuda
