#include "cuda/launch.cuh"

namespace ortact::cuda {

Stream::Stream(int device, void* handle) : device_(device), handle_(handle) {
  check(cudaGetDevice(&previous_device_));
  if (previous_device_ != device_) check(cudaSetDevice(device_));
}

int Stream::most_shared_bytes() const {
  int bytes;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device_));
  return bytes;
}

Stream::~Stream() {
  if (previous_device_ != device_) cudaSetDevice(previous_device_);
}

}  // namespace ortact::cuda
