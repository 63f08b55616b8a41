// The forms in which each activation is compiled.
#pragma once

#include <type_traits>

#include "math/job.h"

namespace ortact {

// Calls body(formula, order, fused), where the last two are compile-time constants. The generated
// with_activation<S>(job, body) comes here with the job's formula.
template <bool kGradientReadsX, class Formula, class Body>
void with_form(const ActivationJob& job, const Formula& formula, Body body) {
  const auto call = [&](auto order, auto fused) { body(formula, order, fused); };
  const bool fused = job.bias || job.residual;
  if (job.order == 0) {
    constexpr std::integral_constant<int, 0> order;
    return fused ? call(order, std::true_type{}) : call(order, std::false_type{});
  }
  if constexpr (kGradientReadsX) {
    if (fused) return call(std::integral_constant<int, 1>{}, std::true_type{});
  }
  if (job.order == 1) return call(std::integral_constant<int, 1>{}, std::false_type{});
  if (job.order == 2) return call(std::integral_constant<int, 2>{}, std::false_type{});
  call(std::integral_constant<int, 3>{}, std::false_type{});
}

}  // namespace ortact
