// What every LRN kernel is given, and its way out when the fast formulas do not hold.
#pragma once

#include "cuda/real.cuh"
#include "math/lrn_in_double.h"

namespace ortact::cuda {

template <class T>
struct LrnOperands {
  explicit LrnOperands(const LrnJob& job) : job(job), formula(job.window) {}

  bool is_five() const { return job.window.before == 2 && job.window.after == 2; }

  // Whether the fast formulas hold for a sum of zero. If so, zeros can stand for the channels that
  // do not exist, and only the highest sum needs watching.
  ORTACT_INLINE bool zeros_can_pad() const { return formula.covers(0, 0); }

  ORTACT_INLINE const T* x() const { return static_cast<const T*>(job.x); }
  ORTACT_INLINE const T* dy() const { return static_cast<const T*>(job.dy); }
  ORTACT_INLINE const T* bias() const { return static_cast<const T*>(job.bias); }
  ORTACT_INLINE T* y() const { return static_cast<T*>(job.y); }

  LrnJob job;
  math::LrnFormula<Arithmetic<T>> formula;
};

// Computes `count` consecutive channels from element `index` on, and stores them
// `step` apart.
template <class T>
__device__ __noinline__ void redo_in_double(const LrnJob& job, int64_t index, int count, T* to,
                                            int64_t step) {
  ORTACT_ROLLED
  for (int k = 0; k < count; ++k) {
    const auto to_double = [](T element) { return double(widen(element).v); };
    to[k * step] = T(Arithmetic<T>(lrn_in_double<T>(job, index + k * job.shape.inner, to_double)));
  }
}

}  // namespace ortact::cuda
