// How the kernels of one instruction set share out their work.
#pragma once

#include <algorithm>

#include "cpu/backend.h"

namespace ortact::cpu::ORTACT_ISA {

// Enough work to repay waking another thread. Results cannot depend on the number of threads,
// because the tasks do not.
inline constexpr int64_t kTaskElements = 1 << 16;

// Calls body(begin, end) on ranges that cover `count` items of about `item_elements` elements.
// Every range begins at a multiple of `granule`.
template <class Body>
void for_ranges(const Workers& workers, int64_t count, int64_t item_elements, int64_t granule,
                const Body& body) {
  int64_t tasks = ceil_div(count * item_elements, kTaskElements);
  if (tasks == 1) return body(0, count);
  tasks += tasks % 2;
  const int64_t step = ceil_div(ceil_div(count, tasks), granule) * granule;
  workers.run(ceil_div(count, step),
              [&](int64_t task) { body(task * step, std::min(count, (task + 1) * step)); });
}

}  // namespace ortact::cpu::ORTACT_ISA
