// A block's shared memory.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

template <class T>
ORTACT_MATH T* shared_memory() {
  extern __shared__ __align__(kPackBytes) unsigned char dynamic_shared[];
  return static_cast<T*>(instruction::pin_shared(dynamic_shared));
}

}  // namespace ortact::cuda
