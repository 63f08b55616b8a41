// Maxout and its gradient.
#pragma once

#include "cpu/contest.h"
#include "cpu/tasks.h"

namespace ortact::cpu::ORTACT_ISA {

// Calls body(contest, y), with the C++ type of the elements.
template <class Body>
void with_contest(const MaxoutJob& job, Body body) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    const BiasTable<T> bias(job, Contest<T>::Pair::kLanes);
    body(Contest<T>{static_cast<const T*>(job.x), static_cast<const T*>(job.dy), job.rows(),
                    job.groups, job.width(), job.bias ? &bias : nullptr,
                    bias.entries_in(job.width())},
         static_cast<T*>(job.y));
  });
}

inline void maxout(const MaxoutJob& job, const Workers& workers) {
  with_contest(job, [&](const auto& contest, auto* y) {
    for_ranges(
        workers, contest.rows * contest.width, job.groups, contest.granule(),
        [&](int64_t begin, int64_t end) { contest.run(begin, end, job.dy ? y : y + begin); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
