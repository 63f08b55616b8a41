// LRN and its gradient: four kernels, from the most particular to the most general.
#include "cuda/lrn_five.cuh"
#include "cuda/lrn_tile.cuh"

namespace ortact::cuda {
namespace {

// Channels last, in whole packs: a thread takes one pack and reads its neighbours' nearest ends.
template <class T, bool kGradient>
__global__ void __maxnreg__(kGradient ? 48 : 32)
    five_channels_last(const __grid_constant__ LrnOperands<T> operands,
                       const math::Divisor channels) {
  constexpr int kLanes = kPackLanes<T>;
  using Window = FiveWindow<T, kLanes, kGradient>;
  const int64_t index = thread_index() * kLanes;
  if (index >= operands.job.shape.outer * channels.value()) return;
  const int64_t channel = channels.remainder(index);
  const bool has_left = channel > 0, has_right = channel + kLanes < channels.value();

  const auto read = [&](const T* from, auto& run) {
    constexpr int kHalo = (sizeof(run) / sizeof(run[0]) - kLanes) / 2;
    using End = Pack<T, kHalo>;
    const Pack<T> own = Pack<T>::load_aligned(from);
    const End left = has_left ? End::load_aligned(from - kHalo) : End{};
    const End right = has_right ? End::load_aligned(from + kLanes) : End{};
    ORTACT_UNROLL
    for (int k = 0; k < kLanes; ++k) run[kHalo + k] = own[k];
    ORTACT_UNROLL
    for (int k = 0; k < kHalo; ++k) run[k] = left[k], run[kHalo + kLanes + k] = right[k];
  };
  Window window;
  read(operands.x() + index, window.x);
  if constexpr (kGradient) {
    read(operands.dy() + index, window.dy);
  } else if (operands.bias()) {
    Value<T> bias[kLanes + 4];
    read(operands.bias() + channel, bias);
    ORTACT_UNROLL
    for (int k = 0; k < kLanes + 4; ++k) window.x[k] = at_least(window.x[k] + bias[k], 0);
  }
  Value<T> y[kLanes];
  if (window.compute(operands.formula, y)) {
    Pack<T>::round([&](int k) { return y[k]; }).store_aligned(operands.y() + index);
  } else {
    redo_in_double(operands.job, index, kLanes, operands.y() + index, 1);
  }
}

constexpr int kFiveRun = 16;

template <class T, bool kGradient>
__global__ void __maxnreg__(kGradient ? 80 : 56)
    five_staged(const __grid_constant__ LrnOperands<T> operands,
                const LrnTiling<T, kFiveRun> tiling) {
  using Window = FiveWindow<T, kFiveRun, kGradient>;
  const int pitch = tiling.columns.pitch;
  const auto compute = [&](const LrnItem<T>& item) {
    const auto read = [&](const T* from, int step, auto& run) {
      constexpr int kHalo = (sizeof(run) / sizeof(run[0]) - kFiveRun) / 2;
      ORTACT_UNROLL
      for (int k = -kHalo; k < kFiveRun + kHalo; ++k) {
        run[k + kHalo] = (k < 0 ? item.channel > 0 : k < kFiveRun || item.remaining > kFiveRun)
                             ? widen(from[k * step])
                             : 0;
      }
    };
    Window window;
    read(item.x, pitch, window.x);
    if constexpr (kGradient) {
      read(item.dy, pitch, window.dy);
    } else if (operands.bias()) {
      Value<T> bias[kFiveRun + 4];
      read(operands.bias() + item.channel, 1, bias);
      ORTACT_UNROLL
      for (int k = 0; k < kFiveRun + 4; ++k) window.x[k] = at_least(window.x[k] + bias[k], 0);
    }
    Value<T> y[kFiveRun];
    if (!window.compute(operands.formula, y)) {
      return redo_in_double(operands.job, item.index, kFiveRun, item.y, pitch);
    }
    ORTACT_UNROLL
    for (int k = 0; k < kFiveRun; ++k) {
      item.y[k * pitch] = T(y[k].v);
    }
  };
  LrnBlock<T, kFiveRun>(operands, tiling)
      .template process<kGradient>(operands, [&](auto for_items) { for_items(0, compute); });
}

// Odd, so that channels-last threads use different banks, and just over a divisor of 32 and 64.
constexpr int kAnyRun = 11;

template <class T, bool kGradient, bool kFused>
__global__ void __maxnreg__(sizeof(T) == 8 ? 96 : 56)
    any_staged(const __grid_constant__ LrnOperands<T> operands,
               const LrnTiling<T, kAnyRun> tiling) {
  using V = Value<T>;
  const auto& formula = operands.formula;
  const int pitch = tiling.columns.pitch, width = tiling.columns.width.value();
  const int before = int(operands.job.window.before), after = int(operands.job.window.after);
  const int size = before + after + 1;
  const LrnBlock<T, kAnyRun> block(operands, tiling);

  const auto input = [&](const LrnItem<T>& item, int k) {
    const V x = widen(item.x[k * pitch]);
    return kFused ? at_least(x + widen(operands.bias()[item.channel + k]), 0) : x;
  };
  const auto for_channels = [&](const LrnItem<T>& item, auto visit) {
    ORTACT_UNROLL
    for (int k = 0; k < kAnyRun; ++k) {
      if (k < item.remaining) visit(k);
    }
  };
  // Calls visit(exponent, k, sum of squares) for each channel; returns whether the formulas hold.
  const auto for_sums = [&](const LrnItem<T>& item, auto visit) {
    V sums[kAnyRun];
    const auto add = [&](int k, V total) {
      const V x = item.has(k) ? input(item, k) : 0;
      return mul_add(x, x, total);
    };
    math::window_sums<kAnyRun>(size, add, sums, -before);
    math::SumRange<V> range;
    formula.with_exponent([&](auto exponent) {
      for_channels(item, [&](int k) {
        range.watch(sums[k]);
        visit(exponent, k, sums[k]);
      });
    });
    return formula.covers(range.lowest.v, range.highest.v);
  };
  const auto redo = [&](const LrnItem<T>& item) {
    redo_in_double(operands.job, item.index, min(kAnyRun, item.remaining), item.y, pitch);
  };

  block.template process<kGradient>(operands, [&](auto for_items) {
    if constexpr (!kGradient) {
      for_items(0, [&](const LrnItem<T>& item) {
        const bool covered = for_sums(item, [&](auto exponent, int k, V sum) {
          item.y[k * pitch] =
              T((input(item, k) * formula.template factor<decltype(exponent)::value>(sum)).v);
        });
        if (!covered) redo(item);
      });
    } else {
      Arithmetic<T>*direct = block.terms(), *coupled = direct + tiling.term_elements;
      bool covered = true;
      for_items(tiling.ghosts, [&](const LrnItem<T>& item) {
        covered &= for_sums(item, [&](auto exponent, int k, V sum) {
          V own, shared;
          formula.template gradient_terms<decltype(exponent)::value>(
              sum, input(item, k), widen(item.dy[k * pitch]), own, shared);
          direct[item.term + k * width] = own.v;
          coupled[item.term + k * width] = shared.v;
        });
      });
      covered = __syncthreads_and(covered);
      for_items(0, [&](const LrnItem<T>& item) {
        if (!covered) return redo(item);
        V sums[kAnyRun];
        const auto add = [&](int k, V total) {
          return item.has(k) ? total + coupled[item.term + k * width] : total;
        };
        math::window_sums<kAnyRun>(size, add, sums, -after);
        for_channels(item, [&](int k) {
          item.y[k * pitch] =
              T(formula.gradient(V(direct[item.term + k * width]), input(item, k), sums[k]).v);
        });
      });
    }
  });
}

// For windows too long for shared memory.
template <class T>
__global__ void by_definition(const __grid_constant__ LrnJob job) {
  const int64_t index = thread_index();
  if (index < job.shape.size()) redo_in_double(job, index, 1, static_cast<T*>(job.y) + index, 1);
}

template <class T, bool kGradient>
void choose_kernel(const LrnJob& job, const Stream& stream) {
  const LrnOperands<T> operands(job);
  const Shape& shape = job.shape;
  if constexpr (sizeof(T) < 8) {
    if (has_usual_window(operands)) {
      if (shape.inner == 1 && shape.channels % kPackLanes<T> == 0 && tensors_are_aligned(job)) {
        const Grid grid{ceil_div(shape.size() / kPackLanes<T>, kThreads)};
        return launch(five_channels_last<T, kGradient>, grid, stream, operands,
                      math::Divisor(shape.channels));
      }
      const auto tiling = LrnTiling<T, kFiveRun>::plan(
          job, false, TUNE(FIVE_BYTES, 1024) / sizeof(T), TUNE(FIVE_WIDEST, 480) / sizeof(T));
      if (tiling && shape.inner >= 8 && shape.channels % kFiveRun == 0) {
        return launch(five_staged<T, kGradient>, tiling->grid(TUNE(FIVE_THREADS, 128)), stream,
                      operands, *tiling);
      }
    }
  }
  const auto tiling = LrnTiling<T, kAnyRun>::plan(job, kGradient, TUNE(ANY_BYTES, 1024) / sizeof(T),
                                                  TUNE(ANY_WIDEST, 128));
  if (!tiling) return launch(by_definition<T>, {ceil_div(shape.size(), kThreads)}, stream, job);
  const auto kernel =
      job.bias ? any_staged<T, kGradient, !kGradient> : any_staged<T, kGradient, false>;
  launch(kernel, tiling->grid(TUNE(ANY_THREADS, 256)), stream, operands, *tiling);
}

}  // namespace

void run(const LrnJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    job.dy ? choose_kernel<T, true>(job, stream) : choose_kernel<T, false>(job, stream);
  });
}

}  // namespace ortact::cuda
