// MaxPool's gradient, on X seen as [outer, rows, columns, inner].
#include "cuda/maxpool/cells.cuh"
#include "cuda/maxpool/tiles.cuh"

namespace ortact::cuda {
namespace {

template <class T, int kLanes>
void choose_kernel(const MaxPoolJob& job, const Stream& stream) {
  if (!try_cells<T, kLanes>(job, stream)) launch_tiles<T, kLanes>(job, stream);
}

}  // namespace

void run(const MaxPoolJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    const bool packed = job.inner % kPackLanes<T> == 0 && tensors_are_aligned(job);
    packed ? choose_kernel<T, kPackLanes<T>>(job, stream) : choose_kernel<T, 1>(job, stream);
  });
}

}  // namespace ortact::cuda
