// The elementwise loop: every activation, gradient and fused form.
#pragma once

#include "activation_table.h"
#include "cpu/bias.h"
#include "cpu/tasks.h"
#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// Terms cancel in gradients, which therefore need full precision for half types too.
template <class T, int kOrder>
using ActivationVec = Vec<Arithmetic<T>, 4, sizeof(T) == 2 && kOrder == 0>;

// A whole number of vectors. `other` is dY or the residual.
template <class T>
struct ActivationRun {
  const T *x, *other;
  T* y;
  int64_t count;
  BiasCursor<T> bias;
  bool residual_first;
};

template <class T, int kOrder, bool kFused, class Formula>
void activation_loop(const void* erased_formula, const ActivationRun<T>& shared_run) {
  // Local copies need not be reloaded after each store.
  const Formula formula = *static_cast<const Formula*>(erased_formula);
  ActivationRun<T> run = shared_run;
  using V = ActivationVec<T, kOrder>;
  for (int64_t i = 0; i < run.count; i += V::kLanes) {
    V v = V::load_unordered(run.x + i);
    if (kFused && run.bias) v = v + run.bias.template take<V, true>();
    if constexpr (kOrder == 0) {
      if (kFused && run.other && run.residual_first) v = v + V::load_unordered(run.other + i);
      v = formula.value(v);
      if (kFused && run.other && !run.residual_first) v = v + V::load_unordered(run.other + i);
    } else {
      v = formula.template slope<kOrder>(v);
      v = v * V::load_unordered(run.other + i);
    }
    v.store_unordered(run.y + i);
  }
}

// The tasks and the last, partial vector, which are compiled once for all formulas.
template <class T>
HWY_NOINLINE void run_activation(const ActivationJob& job, const Workers& workers,
                                 const void* formula,
                                 void (*loop)(const void*, const ActivationRun<T>&)) {
  constexpr int64_t kLanes = ActivationVec<T, 0>::kLanes;
  const BiasTable<T> bias(job, kLanes);
  const T* x = static_cast<const T*>(job.x);
  const T* other = static_cast<const T*>(job.dy ? job.dy : job.residual);
  T* y = static_cast<T*>(job.y);
  for_ranges(workers, job.shape.size(), 1, kLanes, [&](int64_t begin, int64_t end) {
    const int64_t rest = (end - begin) % kLanes, last = end - rest;
    if (last > begin) {
      loop(formula, {x + begin, other ? other + begin : nullptr, y + begin, last - begin,
                     bias.at(begin), job.residual_first});
    }
    if (rest == 0) return;
    T padded[2][kLanes] = {};
    std::copy_n(x + last, rest, padded[0]);
    if (other) std::copy_n(other + last, rest, padded[1]);
    loop(formula, {padded[0], other ? padded[1] : nullptr, padded[0], kLanes, bias.at(last),
                   job.residual_first});
    std::copy_n(padded[0], rest, y + last);
  });
}

inline void activation(const ActivationJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    with_activation<Arithmetic<T>>(job, [&](auto formula, auto order, auto fused) {
      run_activation<T>(job, workers, &formula,
                        activation_loop<T, order, fused, decltype(formula)>);
    });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
