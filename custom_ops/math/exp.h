// The exponential. Polynomials here and in log.h are minimax fits of the relative error.
#pragma once

#include "math/value.h"

namespace ortact::math {

inline constexpr double kLog2E = 1.4426950408889634;
inline constexpr double kLn2 = 0.6931471805599453;

// Adding this leaves the nearest integer in the low bits.
template <class V>
inline constexpr double kRoundingShift = kIsDouble<V> ? 0x1.8p52 : 0x1.8p23;

template <class V>
inline constexpr int kExponentBias = kIsDouble<V> ? 1023 : 127;

// e^r − 1 for |r| ≤ ln(2)/2, within 1 ulp.
template <class V>
ORTACT_MATH V expm1_near_zero(V r) {
  V tail = r;
  if constexpr (kIsDouble<V>) {
    tail = polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666505, 0.008333333333321572,
                      0.0013888888888965584, 0.00019841269886257274, 2.4801587166306477e-05,
                      2.755724408531373e-06, 2.7557407903594135e-07, 2.510907911439373e-08,
                      2.087371874925715e-09);
  } else if constexpr (V::kShort) {
    tail = polynomial(r, 0.500016649, 0.167497275, 0.0416084392);
  } else {
    tail = polynomial(r, 0.499999981, 0.166665434, 0.0416672044, 0.00836654887, 0.00138821989);
  }
  return mul_add(r * r, tail, r);
}

// e^x within 1 ulp, for x from kLowest to 50, or NaN. Results carry the factor kScale, because
// x·e^x is still a normal number where e^x no longer is.
template <class V>
class Exp {
  static constexpr int kScaleBits = kIsDouble<V> ? 100 : 40;

 public:
  static constexpr double kScale = V::kNativeExp ? 1 : kIsDouble<V> ? 0x1p100 : 0x1p40;
  // Here e^x rounds to zero, and so does its product with any polynomial that we use.
  static constexpr double kLowest = kIsDouble<V> ? -760 : -112;

  ORTACT_MATH explicit Exp(V x) : power_(x), fraction_(x) {
    if constexpr (V::kNativeExp) {
      const V root = native_exp2(x * (kLog2E / 2));  // whose square, unlike it, can be denormal
      power_ = root * root;
    } else {
      constexpr double shift = kRoundingShift<V> + kExponentBias<V> + kScaleBits;
      const V shifted = mul_add(x, V(kLog2E), V(shift));
      const V octaves = shifted - shift;
      power_ = low_bits_to_exponent(shifted);
      if constexpr (V::kShort) {
        fraction_ = expm1_near_zero(neg_mul_add(octaves, V(kLn2), x));
      } else {
        // The head's product with `octaves` is exact.
        constexpr double head = kIsDouble<V> ? 0x1.62e42fefa38p-1 : 0x1.62e4p-1;
        constexpr double rest = kIsDouble<V> ? 5.497923018708371e-14 : 1.4286068203094173e-06;
        const V coarse = neg_mul_add(octaves, V(head), x);
        fraction_ = expm1_near_zero(neg_mul_add(octaves, V(rest), coarse));
      }
    }
  }

  // e^x · kScale
  ORTACT_MATH V scaled() const {
    if constexpr (V::kNativeExp) return power_;
    return mul_add(power_, fraction_, power_);
  }

  // (e^x − 1) · kScale, without cancellation
  ORTACT_MATH V scaled_minus_one() const {
    if constexpr (V::kNativeExp) {
      const V x = fraction_;
      return select(abs(x) < 0x1p-7, mul_add(x * 0.5, x, x), power_ - 1);
    } else {
      return mul_add(power_, fraction_, power_ - kScale);
    }
  }

  static ORTACT_MATH V unscale(V scaled) {
    if constexpr (V::kNativeExp) return scaled;
    return scaled * (1 / kScale);
  }

 private:
  V power_, fraction_;  // e^x · kScale = power_ · (1 + fraction_); natively, e^x and x
};

// e^−|x| · kScale, for any x.
template <class V>
ORTACT_MATH V scaled_decay(V x) {
  return Exp<V>(at_least(with_sign_of(x, V(-1)), V(Exp<V>::kLowest))).scaled();
}

}  // namespace ortact::math
