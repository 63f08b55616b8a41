// The elementwise loop: every activation, gradient and fused form.
#pragma once

#include "activation_table.h"
#include "cpu/bias.h"
#include "cpu/tasks.h"
#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// Arguments come by value, so that the compiler need not reload them after each store.
template <class T, int kOrder, bool kFused, class Formula>
HWY_NOINLINE void activation_range(const Formula formula, const ActivationJob job,
                                   const Arithmetic<T>* bias, int64_t begin, int64_t end) {
  // Terms cancel in gradients, which therefore need full precision for half types too.
  constexpr bool kShort = sizeof(T) == 2 && kOrder == 0;
  using V = Vec<Arithmetic<T>, (kOrder < 2 ? 4 : 2), kShort>;
  for (int64_t i = begin; i < end; i += V::kLanes) {
    const auto load = [&](const void* tensor) ORTACT_LAMBDA {
      return V::load(static_cast<const T*>(tensor) + i, end - i);
    };
    V v = load(job.x);
    if (kFused && bias) v = v + V::load(bias + (i - begin), end - i);
    if constexpr (kOrder == 0) {
      if (kFused && job.residual && job.residual_first) v = v + load(job.residual);
      v = formula.value(v);
      if (kFused && job.residual && !job.residual_first) v = v + load(job.residual);
    } else {
      v = formula.template slope<kOrder>(v);
      v = v * load(job.dy);
    }
    v.store(static_cast<T*>(job.y) + i, end - i);
  }
}

inline void activation(const ActivationJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    with_activation<Arithmetic<T>>(job, [&](auto formula, auto order, auto fused) {
      for_ranges(workers, job.shape.size(), 1, 64, [&](int64_t begin, int64_t end) {
        const auto run = [&](const Arithmetic<T>* bias, int64_t first, int64_t last) {
          activation_range<T, order, fused>(formula, job, bias, first, last);
        };
        if (!fused || !job.bias) return run(nullptr, begin, end);
        BiasTape<T> bias(job);
        for (int64_t i = begin; i < end; i += bias.kSpan) {
          const int64_t count = std::min(bias.kSpan, end - i);
          run(bias.at(i, count), i, i + count);
        }
      });
    });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
