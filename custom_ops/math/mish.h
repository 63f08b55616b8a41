// With u = e^s − 1 and n = u(u + 2), tanh(s) = n / (n + 2). Below the threshold u is e^x, and above
// it e^x − 1: one exponential and one division serve both, and the negative tail cannot cancel.
#pragma once

#include "math/exp.h"

namespace ortact::math {

template <class S>
struct Mish {
  S threshold;

  template <class V>
  ORTACT_MATH V value(V x) const {
    const V bounded = at_least(x, V(Exp<V>::kLowest));
    const V u = scaled_u(bounded, Exp<V>(bounded));
    const V n = scaled_n(u);
    const V y = select(x < kLinear, divide_by_sum(bounded * n, n, V(2 * Exp<V>::kScale)), x);
    if (threshold >= S(Exp<V>::kLowest)) return y;
    return select(x < bounded, select(x > threshold, abs(x), V(0)), y);  // tanh(x) is −1 there
  }

  template <int kOrder, class V>
  ORTACT_MATH V slope(V x) const {
    if constexpr (kOrder == 1) {
      return first_derivative(x);
    } else {
      return higher_derivative<kOrder>(x);
    }
  }

 private:
  // From here on Mish rounds to x, and its slope to 1.
  static constexpr double kLinear = sizeof(S) == 8 ? 24 : 12;

  template <class V>
  ORTACT_MATH V scaled_u(V x, const Exp<V>& exp) const {
    if (threshold > 16) return exp.scaled();  // both branches round alike up there
    return select(x > threshold, exp.scaled_minus_one(), exp.scaled());
  }

  template <class V>
  static ORTACT_MATH V scaled_n(V u) {
    return mul_add(u, Exp<V>::unscale(u), u + u);
  }

  // (n + 4x(u + 1)e^x / (n + 2)) / (n + 2)
  template <class V>
  ORTACT_MATH V first_derivative(V x) const {
    constexpr double scale = Exp<V>::kScale;
    const V bounded = at_least(x, V(Exp<V>::kLowest));
    const Exp<V> exp(bounded);
    const V u = scaled_u(bounded, exp);
    const V n = scaled_n(u);
    const V inverse = reciprocal(n + 2 * scale);
    const V factor = mul_add(u, V(4), V(4 * scale)) * inverse;
    return select(x >= kLinear, V(1), mul_add(bounded * exp.scaled(), factor, n) * inverse);
  }

  // These decay like e^−2x, so they cannot be cut off at kLinear. Dividing e^x and 1 by the larger
  // of the two keeps every term in range. The letters are those of docs/operators.md.
  template <int kOrder, class V>
  ORTACT_MATH V higher_derivative(V unbounded) const {
    const V x = at_most(at_least(unbounded, V(Exp<V>::kLowest)), V(-Exp<V>::kLowest));
    const V decay = scaled_decay(x);
    const V a = Exp<V>::unscale(decay);
    const V e = select(x > 0, V(1), a), one = select(x > 0, a, V(1));
    const auto above = unbounded > threshold;
    const V exp_s = select(above, e, a + 1);
    const V n = select(above, (e - one) * (a + 1), e * mul_add(one, V(2), e));
    const V inverse = reciprocal(mul_add(one + one, one, n));
    const V t = n * inverse;
    const V inverse_sum = reciprocal(a + 1);
    const V g = select(above, V(1), e * inverse_sum);
    const V not_g = select(above, V(0), one * inverse_sum);
    const V scaled_p = (exp_s * 4) * (inverse * inverse) * decay * one;
    const V w = neg_mul_add(t + t, g, not_g);
    if constexpr (kOrder == 2) return Exp<V>::unscale(scaled_p * mul_add(x, w, V(2)));
    const V minus_dw = g * mul_add(not_g, mul_add(t, V(2), V(1)), Exp<V>::unscale(scaled_p) * 2);
    return Exp<V>::unscale(scaled_p * mul_add(x, w * w - minus_dw, w * 3));
  }
};

}  // namespace ortact::math
