// Hands a job to the CPU's thread pool or to the CUDA stream of the running session.
#pragma once

#include <atomic>
#include <exception>

#include "cpu/backend.h"
#include "ort/api.h"
#ifdef ORTACT_CUDA
#include "cuda/backend.h"
#endif

namespace ortact::ort {

class SessionWorkers final : public cpu::Workers {
 public:
  explicit SessionWorkers(Ort::KernelContext context) : context_(context) {}

 private:
  void distribute(int64_t count, const void* task, ErasedTask call) const override {
    // An exception that left a worker would hang the pool.
    std::exception_ptr failure;
    std::atomic_flag failed = ATOMIC_FLAG_INIT;
    auto guarded = [&](size_t i) {
      try {
        call(task, int64_t(i));
      } catch (...) {
        if (!failed.test_and_set()) failure = std::current_exception();
      }
    };
    context_.ParallelFor([](void* body, size_t i) { (*static_cast<decltype(guarded)*>(body))(i); },
                         size_t(count), 0, &guarded);
    if (failure) std::rethrow_exception(failure);
  }

  Ort::KernelContext context_;
};

class Device {
 public:
  explicit Device(bool is_cuda) : cpu_(is_cuda ? nullptr : &cpu::choose_backend()) {}

  template <class Job>
  void run(const Job& job, Ort::KernelContext context) const {
    if (cpu_) return std::get<cpu::Kernel<Job>>(cpu_->kernels)(job, SessionWorkers(context));
#ifdef ORTACT_CUDA
    const int device = context.GetInput(0).GetTensorMemoryInfo().GetDeviceId();
    const cuda::Stream stream(device, context.GetGPUComputeStream());
    cuda::run(job, stream);
#endif
  }

 private:
  const cpu::Backend* cpu_;
};

}  // namespace ortact::ort
