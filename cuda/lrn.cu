// LRN and its gradient: the first kernel that suits the job takes it.
#include "cuda/lrn/few.cuh"
#include "cuda/lrn/five_first.cuh"
#include "cuda/lrn/five_last.cuh"
#include "cuda/lrn/segments.cuh"
#include "cuda/lrn/walk.cuh"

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
  const LrnOperands<T> operands(job);
  if constexpr (sizeof(T) < 8) {
    if (operands.is_five() && operands.zeros_can_pad() && tensors_are_aligned(job)) {
      if (try_channels_last<T, kGradient>(operands, stream)) return;
      if (try_channels_first<T, kGradient>(operands, stream)) return;
    }
  }
  if (try_few<T, kGradient>(operands, stream)) return;
  // A walk must first fill its histories, which only many channels or a short window repay.
  const int64_t channels = job.shape.channels, reach = job.window.before + job.window.after;
  if (operands.is_five()) {
    if (channels > 24 && try_walk<T, kGradient, true>(operands, stream)) return;
  } else if (channels > (sizeof(T) == 2 && !kGradient ? 48 : 128) &&
             reach <= (kGradient ? 16 : 32)) {
    if (try_walk<T, kGradient, false>(operands, stream)) return;
  }
  if (try_segments<T, kGradient>(operands, stream)) return;
  launch(lrn_by_definition<T>, {ceil_div(job.shape.size(), kThreads)}, stream, job);
}

}  // namespace

void run(const LrnJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    job.dy ? choose_kernel<T, true>(job, stream) : choose_kernel<T, false>(job, stream);
  });
}

}  // namespace ortact::cuda
