// The CPU kernels, as the runtime layer sees them.
#pragma once

#include <cstddef>
#include <tuple>

#include "math/job.h"

namespace ortact::cpu {

class Workers {
 public:
  // Calls task(0) … task(count − 1), in any order and on any thread.
  template <class Task>
  void run(int64_t count, const Task& task) const {
    if (count == 1) return task(0);
    distribute(count, &task,
               [](const void* erased, int64_t i) { (*static_cast<const Task*>(erased))(i); });
  }

 protected:
  using ErasedTask = void (*)(const void*, int64_t);
  virtual void distribute(int64_t count, const void* task, ErasedTask call) const = 0;
  ~Workers() = default;
};

// This thread's working memory, aligned to a cache line. It lasts until the next call.
void* scratch(size_t bytes);

template <class Job>
using Kernel = void (*)(const Job&, const Workers&);

// The kernels, compiled for one instruction set.
struct Backend {
  const char* name;
  std::tuple<Kernel<ActivationJob>, Kernel<MaxoutJob>, Kernel<LrnJob>, Kernel<MaxoutPoolJob>,
             Kernel<MaxPoolJob>>
      kernels;
};

// The best that this processor runs, or the one that the variable ORTACT_ISA names.
const Backend& choose_backend();

}  // namespace ortact::cpu
