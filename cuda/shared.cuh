// A block's shared memory.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

// The most that a block gets without asking the driver first.
inline constexpr int kSharedBytes = 48 << 10;

template <class T>
ORTACT_MATH T* shared_memory() {
  extern __shared__ __align__(kPackBytes) unsigned char dynamic_shared[];
  return static_cast<T*>(instruction::pin_shared(dynamic_shared));
}

}  // namespace ortact::cuda
