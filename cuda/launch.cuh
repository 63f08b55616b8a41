// What every launcher needs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/backend.h"

namespace ortact::cuda {

inline constexpr int kThreads = 256;

inline void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Calls body(T{}) with the C++ type of the elements.
template <class Body>
void with_element_type(ElementType type, Body body) {
  switch (type) {
    case ElementType::kFloat32:
      return body(float{});
    case ElementType::kFloat64:
      return body(double{});
    case ElementType::kFloat16:
      return body(__half{});
    case ElementType::kBfloat16:
      return body(__nv_bfloat16{});
  }
}

struct Grid {
  int64_t blocks;
  int threads = kThreads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Stream& stream,
            const Arguments&... arguments) {
  if (grid.blocks > INT32_MAX)
    throw std::invalid_argument("the tensor is too large for one launch");
  cudaLaunchConfig_t config{};
  config.gridDim = unsigned(grid.blocks);
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream.handle());
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ __forceinline__ int64_t thread_index() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

}  // namespace ortact::cuda
#include <cstdlib>
#define TUNE(name, fallback) \
  (std::getenv("T_" #name) ? std::atoi(std::getenv("T_" #name)) : (fallback))
