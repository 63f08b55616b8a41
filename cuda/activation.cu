// The elementwise kernel: every activation, gradient and fused form.
#include "activation_table.h"
#include "cuda/bias.cuh"
#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {
namespace {

// Enough loads in flight to hide the memory's latency.
template <class T>
constexpr int kPacksPerThread = sizeof(T) == 8 ? 1 : 2;

// With a bias. In a loop, float64's coefficients would take too many registers.
template <class T>
constexpr int kMostTurns = sizeof(T) == 8 ? 1 : 2;

template <class T>
struct Operands {
  const T *x, *other;  // dY or the residual
  T* y;
  ChannelBias<T> bias;
  bool residual_first;
  // Elements [head, tail) are y's whole, aligned packs.
  int64_t head, tail, size;
  bool inputs_aligned;
  // Of fused forms: a thread's packs lie a block's width apart, and may all have the same biases.
  int turns;
  bool bias_repeats;
};

template <class T, int kLanes, int kOrder, bool kFused>
struct Elements {
  using P = Pack<T, kLanes>;
  P x, other;

  template <class Load>
  ORTACT_MATH void read(const Operands<T>& operands, int64_t i, Load load) {
    x = load(operands.x + i);
    if (kOrder > 0 || (kFused && operands.other)) other = load(operands.other + i);
  }

  template <class Formula>
  ORTACT_MATH P compute(const Operands<T>& operands, const Value<T>* bias,
                        const Formula& formula) const {
    Value<T> v[kLanes];
    const auto update = [&](auto step) {
      ORTACT_UNROLL
      for (int k = 0; k < kLanes; ++k) v[k] = step(k);
    };
    const auto add = [&](const auto& addend) { update([&](int k) { return v[k] + addend[k]; }); };
    update([&](int k) { return x[k]; });
    if (kFused && operands.bias) add(bias);
    if constexpr (kOrder == 0) {
      if (kFused && operands.other && operands.residual_first) add(other);
      update([&](int k) { return formula.value(v[k]); });
      if (kFused && operands.other && !operands.residual_first) add(other);
    } else {
      update([&](int k) { return formula.template slope<kOrder>(v[k]) * other[k]; });
    }
    return P::round([&](int k) { return v[k]; });
  }
};

template <class T, int kOrder, bool kFused, class Formula>
__global__ void __launch_bounds__(kThreads)
    activation(const Operands<T> operands, const Formula formula) {
  constexpr int kLanes = kPackLanes<T>, kPacks = kPacksPerThread<T>;
  constexpr bool kLoops = kFused && kMostTurns<T> > 1;
  const int turns = kLoops ? operands.turns : 1, step = (kFused ? blockDim.x : kThreads) * kLanes;
  const int64_t start = operands.head + reversed_block_index() * (turns * kPacks * step);
  const int count = int(min(operands.tail - start, int64_t(turns * kPacks * step)));
  Value<T> bias[kLanes];

  ORTACT_ROLLED
  for (int first = threadIdx.x * kLanes; first < count; first += kPacks * step) {
    // A thread past the end repeats its first pack, which keeps the loads free of branches.
    const auto index = [&](int p) {
      return start + (first + p * step < count ? first + p * step : first);
    };
    Elements<T, kLanes, kOrder, kFused> packs[kPacks];
    const auto read = [&](auto load) {
      unrolled<kPacks>([&](int p) { packs[p].read(operands, index(p), load); });
    };
    if (operands.inputs_aligned) {
      read([](const T* from) { return Pack<T>::load_aligned(from); });
    } else {
      read([](const T* from) { return Pack<T>::generate([&] { return *from++; }); });
    }
    unrolled<kPacks>([&](int p) {
      if (kFused && operands.bias && (!operands.bias_repeats || (p == 0 && first < step)))
        operands.bias.template look_up<kLanes>(operands.bias.locate(index(p)), bias);
      const Pack<T> result = packs[p].compute(operands, bias, formula);
      if (first + p * step < count) result.store_aligned(operands.y + index(p));
    });
    if (!kLoops) break;
  }

  if (blockIdx.x == 0) {
    const int64_t i =
        threadIdx.x + (threadIdx.x < operands.head ? 0 : operands.tail - operands.head);
    if (i >= operands.size) return;
    Elements<T, 1, kOrder, kFused> edge;
    edge.read(operands, i, [](const T* from) { return Pack<T, 1>::load_aligned(from); });
    if (kFused && operands.bias) operands.bias.template look_up<1>(operands.bias.locate(i), bias);
    edge.compute(operands, bias, formula).store_aligned(operands.y + i);
  }
}

}  // namespace

void run(const ActivationJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    constexpr int kLanes = kPackLanes<T>;
    const T* x = static_cast<const T*>(job.x);
    const T* other = static_cast<const T*>(job.dy ? job.dy : job.residual);
    T* y = static_cast<T*>(job.y);
    const int64_t size = job.shape.size();
    const int64_t head = std::min<int64_t>(size, (kLanes - misalignment(y)) % kLanes);
    const int64_t packs = (size - head) / kLanes;
    const bool aligned =
        misalignment(x) == misalignment(y) && (!other || misalignment(other) == misalignment(y));
    const ChannelBias<T> bias(job);
    const int period = bias && bias.period() <= kThreads ? int(bias.period()) : 0;
    const int threads = period ? kThreads / period * period : kThreads;
    const int turns = bias ? turns_for(packs / kPacksPerThread<T>, kMostTurns<T>) : 1;
    const Operands<T> operands{
        x,    other,   y,     bias,       job.residual_first, head, head + packs * kLanes,
        size, aligned, turns, period != 0};
    const Grid grid{std::max<int64_t>(1, ceil_div(packs, threads * turns * kPacksPerThread<T>)),
                    threads};
    with_activation<Arithmetic<T>>(job, [&](auto formula, auto order, auto fused) {
      launch(activation<T, decltype(order)::value, decltype(fused)::value, decltype(formula)>, grid,
             stream, operands, formula);
    });
  });
}

}  // namespace ortact::cuda
