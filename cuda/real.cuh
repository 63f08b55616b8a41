// The value type of the GPU: see math/value.h.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/instructions.cuh"

namespace ortact::cuda {

template <int kCount, class Body>
ORTACT_MATH void unrolled(Body body) {
  ORTACT_UNROLL
  for (int k = 0; k < kCount; ++k) body(k);
}

// Calls body(std::integral_constant) for `value`, which lies in [kFirst, kLast].
template <int kFirst, int kLast, class Body>
ORTACT_MATH void with_constant(int value, Body body) {
  if constexpr (kFirst == kLast) {
    body(std::integral_constant<int, kFirst>{});
  } else {
    constexpr int kMiddle = (kFirst + kLast) / 2;
    value <= kMiddle ? with_constant<kFirst, kMiddle>(value, body)
                     : with_constant<kMiddle + 1, kLast>(value, body);
  }
}

template <class S, bool kShortResult>
struct Real {
  using Scalar = S;
  static constexpr bool kDouble = sizeof(S) == 8;
  static constexpr bool kShort = kShortResult;
  static constexpr bool kNativeExp = kShortResult;
  static constexpr bool kHasFma = true;
  static constexpr int kEstimateBits = kDouble ? 38 : 23;

  S v;

  Real() = default;

  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  ORTACT_MATH Real(Number number) : v(S(number)) {}

  friend ORTACT_MATH Real operator+(Real a, Real b) { return a.v + b.v; }
  friend ORTACT_MATH Real operator-(Real a, Real b) { return a.v - b.v; }
  friend ORTACT_MATH Real operator*(Real a, Real b) { return a.v * b.v; }
  friend ORTACT_MATH bool operator<(Real a, Real b) { return a.v < b.v; }
  friend ORTACT_MATH bool operator>(Real a, Real b) { return a.v > b.v; }
  friend ORTACT_MATH bool operator<=(Real a, Real b) { return a.v <= b.v; }
  friend ORTACT_MATH bool operator>=(Real a, Real b) { return a.v >= b.v; }
  friend ORTACT_MATH bool operator==(Real a, Real b) { return a.v == b.v; }
  friend ORTACT_MATH bool is_nan(Real a) { return a.v != a.v; }
  friend ORTACT_MATH Real select(bool condition, Real a, Real b) { return condition ? a.v : b.v; }
  friend ORTACT_MATH Real mul_add(Real a, Real b, Real c) { return fma(a.v, b.v, c.v); }
  friend ORTACT_MATH Real neg_mul_add(Real a, Real b, Real c) { return fma(-a.v, b.v, c.v); }
  friend ORTACT_MATH Real abs(Real a) { return fabs(a.v); }
  friend ORTACT_MATH Real with_sign_of(Real a, Real b) { return copysign(a.v, b.v); }
  friend ORTACT_MATH Real max_number(Real bound, Real a) { return fmax(bound.v, a.v); }
  friend ORTACT_MATH Real min_number(Real bound, Real a) { return fmin(bound.v, a.v); }
  friend ORTACT_MATH Real native_exp2(Real a) { return instruction::exp2(a.v); }
  friend ORTACT_MATH Real native_log2(Real a) { return instruction::log2(a.v); }

  friend ORTACT_MATH Real larger(Real a, Real b) {
    if constexpr (kDouble) return select(a >= b || is_nan(a), a, b);
    return instruction::larger(a.v, b.v);
  }

  friend ORTACT_MATH Real at_least(Real a, Real limit) {
    return kDouble ? select(a < limit, limit, a) : instruction::larger(a.v, limit.v);
  }

  friend ORTACT_MATH Real at_most(Real a, Real limit) {
    return kDouble ? select(a > limit, limit, a) : instruction::smaller(a.v, limit.v);
  }

  friend ORTACT_MATH Real reciprocal_estimate(Real a) { return instruction::reciprocal(a.v); }

  friend ORTACT_MATH Real rsqrt_estimate(Real a) { return instruction::rsqrt(a.v); }

  friend ORTACT_MATH Real low_bits_to_exponent(Real a) {
    return from_bits(Unsigned(a.bits()) << kMantissaBits);
  }

  friend ORTACT_MATH void split_octave(Real a, Real& mantissa, Real& exponent) {
    const Unsigned offset = Unsigned(a.bits()) - Real(0.7071067811865476).bits();
    const int octaves = int(Signed(offset) >> kMantissaBits);
    exponent = octaves;
    mantissa = from_bits(a.bits() - (Unsigned(octaves) << kMantissaBits));
  }

 private:
  using Signed = std::conditional_t<kDouble, int64_t, int32_t>;
  using Unsigned = std::make_unsigned_t<Signed>;
  static constexpr int kMantissaBits = kDouble ? 52 : 23;

  ORTACT_MATH Unsigned bits() const {
    return kDouble ? __double_as_longlong(v) : __float_as_int(v);
  }

  static ORTACT_MATH Real from_bits(Unsigned bits) {
    return kDouble ? S(__longlong_as_double(bits)) : S(__int_as_float(bits));
  }
};

// A float32 element that is computed in double.
struct PreciseFloat {
  float stored;

  PreciseFloat() = default;
  ORTACT_MATH explicit PreciseFloat(double value) : stored(float(value)) {}
  ORTACT_MATH explicit operator double() const { return stored; }
};

template <class T>
inline constexpr bool kInDouble = sizeof(T) == 8 || std::is_same_v<T, PreciseFloat>;

// The type that stored elements are widened to.
template <class T>
using Arithmetic = std::conditional_t<kInDouble<T>, double, float>;

template <class T>
using Value = Real<Arithmetic<T>, sizeof(T) == 2>;

template <class T>
ORTACT_MATH Value<T> widen(T element) {
  return Arithmetic<T>(element);
}

}  // namespace ortact::cuda
