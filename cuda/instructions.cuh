// The single instructions that CUDA's C++ functions wrap in more care than the formulas need.
#pragma once

#include <cstdint>

#include "math/value.h"

namespace ortact::cuda::instruction {

#define ORTACT_UNARY(name, ptx)             \
  ORTACT_MATH float name(float x) {         \
    asm(ptx " %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                               \
  }
ORTACT_UNARY(reciprocal, "rcp.approx.ftz.f32")
ORTACT_UNARY(rsqrt, "rsqrt.approx.ftz.f32")
ORTACT_UNARY(log2, "lg2.approx.ftz.f32")
ORTACT_UNARY(exp2, "ex2.approx.ftz.f32")
#undef ORTACT_UNARY

// In double these give 20 bits, and a step of Newton's method doubles that.
ORTACT_MATH double reciprocal(double x) {
  double estimate;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
  return fma(estimate, fma(-estimate, x, 1.0), estimate);
}

ORTACT_MATH double rsqrt(double x) {
  double estimate;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
  return fma(estimate, fma(-0.5 * estimate, estimate * x, 0.5), estimate);
}

// NaN if either is NaN.
ORTACT_MATH float larger(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  return a >= b || a != a ? a : b;
#endif
}

ORTACT_MATH float smaller(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  return a <= b || a != a ? a : b;
#endif
}

template <class Word>
ORTACT_MATH void store(Word* global, Word word) {
  *global = word;
}

// The compiler splits some wide stores into words, each of which writes parts of many sectors.
ORTACT_MATH void store(uint4* global, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
               "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

// Into the L2 cache.
ORTACT_MATH void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// These hide how a value came about. Left alone, the compiler derives an address anew at every
// access, in several instructions.
ORTACT_MATH void* pin_shared(void* pointer) {
  auto address = uint32_t(__cvta_generic_to_shared(pointer));
  asm volatile("" : "+r"(address));
  return __cvta_shared_to_generic(address);
}

template <class T>
ORTACT_MATH T* pin_global(T* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

ORTACT_MATH int pin(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

}  // namespace ortact::cuda::instruction
