// LRN by its definition, in double precision: slow, but right for sums of any magnitude.
#pragma once

#include <cmath>

#include "math/job.h"

namespace ortact {

// Element `index` of the job's result. widen(T) returns a double.
template <class T, class Widen>
ORTACT_MATH double lrn_in_double(const LrnJob& job, int64_t index, Widen widen) {
  const math::LrnWindow& window = job.window;
  const int64_t channels = job.shape.channels, inner = job.shape.inner;
  const int64_t channel = index / inner % channels;

  const auto at = [&](const void* tensor, int64_t c) {
    return widen(static_cast<const T*>(tensor)[index + (c - channel) * inner]);
  };
  const auto x = [&](int64_t c) {
    if (!job.bias) return at(job.x, c);
    const double biased = at(job.x, c) + widen(static_cast<const T*>(job.bias)[c]);
    return biased < 0 ? 0 : biased;
  };
  const auto first = [&](int64_t c) { return c < 0 ? 0 : c; };
  const auto last = [&](int64_t c) { return c < channels ? c : channels - 1; };

  // The value needs m only at its own channel; the gradient, over the mirrored window.
  const int64_t above = job.dy ? window.after : 0, below = job.dy ? window.before : 0;
  double direct = 0, coupled = 0;
  ORTACT_ROLLED
  for (int64_t j = first(channel - above); j <= last(channel + below); ++j) {
    double sum = 0;
    ORTACT_ROLLED
    for (int64_t c = first(j - window.before); c <= last(j + window.after); ++c) sum += x(c) * x(c);
    const double m = window.bias + window.alpha_over_size * sum;
    const double term = (job.dy ? at(job.dy, j) : x(j)) * pow(m, -window.beta);
    if (j == channel) direct = term;
    coupled += term * (x(j) / m);
  }
  if (!job.dy) return direct;
  return direct - 2 * window.beta * window.alpha_over_size * x(channel) * coupled;
}

}  // namespace ortact
