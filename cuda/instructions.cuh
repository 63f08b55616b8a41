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
ORTACT_UNARY(gradual_exp2, "ex2.approx.f32")
#undef ORTACT_UNARY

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

// Keeps an address in a register. Left alone, the compiler derives it anew at every access.
ORTACT_MATH void* pin_shared(void* pointer) {
  auto address = uint32_t(__cvta_generic_to_shared(pointer));
  asm volatile("" : "+r"(address));
  return __cvta_shared_to_generic(address);
}

}  // namespace ortact::cuda::instruction
