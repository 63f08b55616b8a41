// LRN and its gradient: the first kernel that suits the job takes it.
#include "cuda/lrn/columns.cuh"
#include "cuda/lrn/few.cuh"
#include "cuda/lrn/five_first.cuh"
#include "cuda/lrn/five_last.cuh"
#include "cuda/lrn/lanes.cuh"

namespace ortact::cuda {
namespace {

// For windows too long for shared memory.
template <class T>
__global__ void lrn_by_definition(const __grid_constant__ LrnJob job) {
  const int64_t index = thread_index();
  if (index < job.shape.size()) redo_in_double(job, index, 1, static_cast<T*>(job.y) + index, 1);
}

template <class T, bool kGradient>
void choose_kernel(const LrnJob& job, const Stream& stream) {
  if constexpr (std::is_same_v<T, float>) {
    if (job.outgrows_float(5.3)) return choose_kernel<PreciseFloat, kGradient>(job, stream);
  }
  const LrnOperands<T> operands(job);
  if constexpr (!kInDouble<T>) {
    if (operands.is_five() && operands.zeros_can_pad()) {
      if (try_channels_last<T, kGradient>(operands, stream)) return;
      if (try_channels_first<T, kGradient>(operands, stream)) return;
    }
  }
  if (try_lanes<T, kGradient>(operands, stream)) return;
  if constexpr (!std::is_same_v<T, PreciseFloat>) {
    if (try_few<T, kGradient>(operands, stream)) return;
  }
  if (job.shape.inner >= 8) {
    if (try_columns<T, kGradient, 32>(operands, kMostColumnThreads / 2, stream)) return;
    if (try_columns<T, kGradient, 32>(operands, kMostColumnThreads, stream)) return;
  }
  if (try_columns<T, kGradient, 1>(operands, kMostColumnThreads, stream)) return;
  launch(lrn_by_definition<T>, {ceil_div(job.shape.size(), kThreads)}, stream, job);
}

}  // namespace

// The kernels count pixels in 32 bits, so a larger batch goes in slices, each aligned alike.
void run(const LrnJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    const Shape& shape = job.shape;
    const int64_t samples = std::max<int64_t>((1 << 29) / shape.inner & -kPackLanes<T>, 1);
    for (int64_t first = 0; first < shape.outer; first += samples) {
      const int64_t start = first * shape.channels * shape.inner;
      LrnJob slice = job;
      slice.shape.outer = std::min(samples, shape.outer - first);
      slice.x = static_cast<const T*>(job.x) + start;
      slice.y = static_cast<T*>(job.y) + start;
      if (job.dy) slice.dy = static_cast<const T*>(job.dy) + start;
      job.dy ? choose_kernel<T, true>(slice, stream) : choose_kernel<T, false>(slice, stream);
    }
  });
}

}  // namespace ortact::cuda
