// LRN's formulas: the window's sum, the factor m^−beta, and the gradient's terms.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "math/log.h"

namespace ortact::math {

struct LrnWindow {
  int64_t before, after;  // clipped to the channels
  double bias, alpha_over_size, beta;
};

// The fast formulas hold while no intermediate value can leave the normal range. Kernels watch
// their sums of squares with SumRange, and redo what falls outside with lrn_in_double.
template <class S>
class LrnFormula {
 public:
  explicit LrnFormula(const LrnWindow& window)
      : bias_(S(window.bias)),
        scale_(S(window.alpha_over_size)),
        exponent_head_(S(std::round(-window.beta * 256) / 256)),
        exponent_rest_(S(-window.beta) - exponent_head_),
        coupling_(S(2 * window.beta * window.alpha_over_size)),
        three_quarters_(window.beta == 0.75) {
    const double exponent = std::abs(window.beta);
    safe_ = sums_within(window, (sizeof(S) == 8 ? 900 : 100) / (exponent + 1));
    moderate_ = sums_within(window, 2 / std::fmax(exponent, 1));
  }

  // Calls body(std::bool_constant), whose value is the kThreeQuarters to pass to the methods below.
  template <class Body>
  ORTACT_MATH void with_exponent(Body body) const {
    three_quarters_ ? body(std::true_type{}) : body(std::false_type{});
  }

  // m^−beta. With kMayCancel it is as accurate for half types as for float32.
  template <bool kThreeQuarters, bool kMayCancel = false, class V>
  ORTACT_MATH V factor(V sum) const {
    const V m = denominator(sum);
    if constexpr (!kThreeQuarters && V::kNativeExp && !kMayCancel) {
      return native_exp2(native_log2(m) * (exponent_head_ + exponent_rest_));
    } else if constexpr (!kThreeQuarters) {
      return power(m, V(exponent_head_), V(exponent_rest_));
    } else {
      const V half_power = rsqrt_estimate(m);
      const V root = rsqrt_estimate(half_power);
      if constexpr (V::kShort) return half_power * (half_power * root);
      const V quarter_power = half_power * root;
      const V square = quarter_power * quarter_power;
      const V estimate = square * quarter_power;
      // The estimate is off by the factor (1 − error)^¾.
      const V error = neg_mul_add(m * square, square, V(1));
      return mul_add(estimate * error, mul_add(error, V(21. / 32), V(0.75)), estimate);
    }
  }

  // dx[c] = direct[c] − x[c] · Σ coupled[j], over the mirrored window.
  template <bool kThreeQuarters, bool kMayCancel = true, class V>
  ORTACT_MATH void gradient_terms(V sum, V x, V dy, V& direct, V& coupled) const {
    direct = dy * factor<kThreeQuarters, kMayCancel>(sum);
    coupled = direct * (x * reciprocal(denominator(sum)));
  }

  template <class V>
  ORTACT_MATH V gradient(V direct, V x, V coupled_sum) const {
    return neg_mul_add(x * coupling_, coupled_sum, direct);
  }

  ORTACT_INLINE bool covers(S lowest, S highest) const { return safe_.holds(lowest, highest); }

  // Whether, for sums up to `highest`, the factor is near enough to 1 not to need kMayCancel.
  ORTACT_INLINE bool is_moderate(S highest) const { return moderate_.holds(0, highest); }

  template <class V>
  ORTACT_MATH V denominator(V sum) const {
    return mul_add(sum, V(scale_), V(bias_));
  }

 private:
  struct Sums {
    S first, last;

    ORTACT_INLINE bool holds(S lowest, S highest) const {
      return lowest >= first && highest <= last;
    }
  };

  // Those that keep m within so many octaves of 1.
  static Sums sums_within(const LrnWindow& window, double octaves) {
    const double low = std::exp2(-octaves), high = std::exp2(octaves);
    double first = 0, last = window.bias >= low && window.bias <= high ? INFINITY : -1;
    if (window.alpha_over_size != 0) {
      first = ((window.alpha_over_size > 0 ? low : high) - window.bias) / window.alpha_over_size;
      last = ((window.alpha_over_size > 0 ? high : low) - window.bias) / window.alpha_over_size;
    }
    const double largest = std::numeric_limits<S>::max();
    return {S(std::fmin(std::fmax(first, 0), largest)), S(std::fmin(std::fmax(last, -1), largest))};
  }

  S bias_, scale_, exponent_head_, exponent_rest_, coupling_;
  bool three_quarters_;
  Sums safe_, moderate_;
};

template <class V>
struct SumRange {
  V lowest = INFINITY, highest = 0;

  ORTACT_MATH void watch(V sum) {
    lowest = min_number(lowest, sum);
    highest = max_number(highest, sum);
  }
};

}  // namespace ortact::math
