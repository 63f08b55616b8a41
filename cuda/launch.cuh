// What every launcher needs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/backend.h"

namespace ortact::cuda {

inline constexpr int kThreads = 256;

// The most that a block gets without asking the driver first.
inline constexpr int kSharedBytes = 48 << 10;

inline constexpr char kTooLarge[] = "the tensor is too large for one launch";

// How many pieces of work a thread takes in turn, to repay its preparation, without leaving the
// device short of threads.
inline int turns_for(int64_t pieces, int most) {
  return int(std::clamp<int64_t>(pieces >> 19, 1, most));
}

inline void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

template <class Body>
void with_element_type(ElementType type, Body body) {
  with_type_among<__half, __nv_bfloat16>(type, body);
}

struct Grid {
  int64_t blocks;
  int threads = kThreads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Stream& stream,
            const Arguments&... arguments) {
  if (grid.blocks > INT32_MAX) throw std::invalid_argument(kTooLarge);
  if (grid.shared_bytes > kSharedBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               stream.most_shared_bytes()));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = unsigned(grid.blocks);
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream.handle());
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Blocks start in order. Going through a tensor backwards begins with what the previous kernel left
// in the L2 cache, and ends with what the next one reads first.
__device__ __forceinline__ int64_t reversed_block_index() { return gridDim.x - 1 - blockIdx.x; }

__device__ __forceinline__ int64_t thread_index() {
  return reversed_block_index() * blockDim.x + threadIdx.x;
}

}  // namespace ortact::cuda
