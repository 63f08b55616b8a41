// The CUDA kernels, as the runtime layer sees them. They neither allocate nor synchronise, so a
// CUDA graph can capture them.
#pragma once

#include "math/job.h"

namespace ortact::cuda {

// A stream, whose device is the current one for as long as this object lives.
class Stream {
 public:
  Stream(int device, void* handle);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void* handle() const { return handle_; }
  int most_shared_bytes() const;  // for one block

 private:
  int device_, previous_device_;
  void* handle_;
};

void run(const ActivationJob& job, const Stream& stream);
void run(const MaxoutJob& job, const Stream& stream);
void run(const LrnJob& job, const Stream& stream);
void run(const MaxoutPoolJob& job, const Stream& stream);
void run(const MaxPoolJob& job, const Stream& stream);

}  // namespace ortact::cuda
