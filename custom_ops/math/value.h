// What the formulas in this folder ask of their value type V, a SIMD vector or a CUDA scalar:
//
//   V::Scalar              float or double
//   V::kShort              the result is rounded to 16 bits, so shorter polynomials do
//   V::kNativeExp          native_log2 and native_exp2 exist and are accurate enough
//   V::kHasFma             mul_add rounds once
//   V::kEstimateBits       the correct bits of reciprocal_estimate(v)
//   + - * and comparisons, with V or a constant on either side; select(comparison, yes, no)
//   mul_add(a, b, c) = a·b + c; neg_mul_add(a, b, c) = c − a·b; abs; with_sign_of(magnitude, v)
//   at_least(v, limit), at_most(v, limit): a NaN v stays NaN
//   larger(a, b): NaN if either is NaN; is_nan(v); comparison | comparison
//   min_number(bound, v), max_number(bound, v): a NaN v is ignored
//   reciprocal_estimate, rsqrt_estimate
//   low_bits_to_exponent(v): v's bits, shifted left by the width of the mantissa
//   split_octave(v, mantissa, exponent): v = mantissa·2^exponent, with mantissa in [√½, √2)
#pragma once

#include <limits>

#ifdef __CUDACC__
#define ORTACT_INLINE __host__ __device__ __forceinline__
#define ORTACT_MATH __device__ __forceinline__
#define ORTACT_UNROLL _Pragma("unroll")
#define ORTACT_ROLLED _Pragma("unroll 1")
#else
#define ORTACT_INLINE inline __attribute__((always_inline))
#define ORTACT_MATH ORTACT_INLINE
#define ORTACT_UNROLL _Pragma("GCC unroll 32")
#define ORTACT_ROLLED
#endif

namespace ortact::math {

template <class V>
inline constexpr bool kIsDouble = sizeof(typename V::Scalar) == 8;

template <class V>
inline constexpr int kDigits = std::numeric_limits<typename V::Scalar>::digits;

template <class V>
inline constexpr bool kIsVector = sizeof(V) > sizeof(typename V::Scalar);

// c0 + c1·x + c2·x² + …
template <class V, class... Higher>
ORTACT_MATH V polynomial(V x, double c0, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return V(c0);
  } else {
    return mul_add(polynomial(x, higher...), x, V(c0));
  }
}

// 1/x within 2 ulp, for x and 1/x normal.
template <class V>
ORTACT_MATH V reciprocal(V x) {
  const V estimate = reciprocal_estimate(x);
  if constexpr (V::kShort || V::kEstimateBits >= kDigits<V> - 1) return estimate;
  return mul_add(estimate, neg_mul_add(estimate, x, V(1)), estimate);
}

// numerator / (a + b) within 1 ulp: the correction step also undoes the rounding of the sum.
template <class V>
ORTACT_MATH V divide_by_sum(V numerator, V a, V b) {
  if constexpr (!V::kHasFma) {
    return numerator / (a + b);
  } else {
    const V inverse = reciprocal_estimate(a + b);
    const V quotient = numerator * inverse;
    if constexpr (V::kShort) return quotient;
    const V remainder = neg_mul_add(quotient, a, neg_mul_add(quotient, b, numerator));
    return mul_add(remainder, inverse, quotient);
  }
}

}  // namespace ortact::math
