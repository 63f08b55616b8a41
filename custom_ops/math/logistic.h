// softplus(z) = ln(1 + e^z) and its derivatives, the logistic function first.
#pragma once

#include "math/log.h"

namespace ortact::math {

// softplus(z) − max(z, 0)
template <class V>
ORTACT_MATH V softplus_excess(V z) {
  return log1p_unit(Exp<V>::unscale(scaled_decay(z)));
}

template <class V>
ORTACT_MATH V logistic(V z) {
  const V e = Exp<V>(at_most(at_least(z, V(Exp<V>::kLowest)), V(40))).scaled();
  // A CPU divides beside its other arithmetic, and this formula can spare the extra ulp.
  if constexpr (kIsVector<V> && !V::kShort) return e / (e + Exp<V>::kScale);
  return divide_by_sum(e, e, V(Exp<V>::kScale));
}

template <int kOrder, class V>
ORTACT_MATH V softplus_derivative(V z) {
  if constexpr (kOrder == 1) {
    return logistic(z);
  } else {
    const V a = Exp<V>::unscale(scaled_decay(z));
    const V inverse = reciprocal(a + 1);
    const V second = a * (inverse * inverse);
    if constexpr (kOrder == 2) return second;
    return with_sign_of(second * ((1 - a) * inverse), V(0) - z);
  }
}

}  // namespace ortact::math
