// Maxout and its gradient, on X seen as [rows, groups, width]: the first kernel that suits the job
// takes it.
#include "cuda/maxout/neighbours.cuh"
#include "cuda/maxout/packs.cuh"
#include "cuda/maxout/stacks.cuh"

namespace ortact::cuda {
namespace {

template <class T, int kGroups, bool kGradient>
void choose_kernel(const MaxoutJob& job, const Stream& stream) {
  constexpr int kLanes = kPackLanes<T>;
  if (job.width() % kLanes == 0 && job.width() >= 2 * kLanes && tensors_are_aligned(job))
    return launch_packs<T, kLanes, kGroups, kGradient>(job, stream);
  if (try_neighbours<T, kGradient>(job, stream)) return;
  if (try_stacks<T, kGroups, kGradient>(job, stream)) return;
  launch_packs<T, 1, 0, kGradient>(job, stream);
}

}  // namespace

void run(const MaxoutJob& job, const Stream& stream) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    if (job.groups == 2) {
      job.dy ? choose_kernel<T, 2, true>(job, stream) : choose_kernel<T, 2, false>(job, stream);
    } else {
      job.dy ? choose_kernel<T, 0, true>(job, stream) : choose_kernel<T, 0, false>(job, stream);
    }
  });
}

}  // namespace ortact::cuda
