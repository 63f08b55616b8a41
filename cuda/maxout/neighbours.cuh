// For rows of width 1, whose rivals are neighbours. A pack holds several contests, or a part of one
// that a team of lanes settles.
#pragma once

#include "cuda/bias.cuh"
#include "cuda/launch.cuh"
#include "cuda/maxout/contest.cuh"

namespace ortact::cuda {

inline constexpr int kNeighbourPacks = 2;  // for each thread

template <class T, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads)
    maxout_neighbours(const MaxoutJob job, const ChannelBias<T> bias, const int64_t packs) {
  constexpr int kLanes = kPackLanes<T>, kPacks = kNeighbourPacks;
  constexpr int kOwn = kGroups < kLanes ? kGroups : kLanes, kOutputs = kLanes / kOwn,
                kTeam = kGroups / kOwn;
  using V = Value<T>;
  using Outputs = Pack<T, kOutputs>;
  const int64_t first = reversed_block_index() * (kPacks * kThreads) + threadIdx.x;
  const auto index = [&](int p) { return min(first + p * kThreads, packs - 1); };
  const auto output = [&](int p) { return uint64_t(index(p)) / kTeam * kOutputs; };
  Pack<T> x[kPacks];
  Outputs dy[kPacks];
  unrolled<kPacks>([&](int p) {
    x[p] = Pack<T>::load_aligned(static_cast<const T*>(job.x) + index(p) * kLanes);
    if (kGradient) dy[p] = Outputs::load_aligned(static_cast<const T*>(job.dy) + output(p));
  });
  unrolled<kPacks>([&](int p) {
    V values[kLanes], biases[kLanes], best[kOutputs];
    unrolled<kLanes>([&](int k) { values[k] = x[p][k]; });
    if (bias) {
      bias.template look_up<kLanes>(bias.locate(index(p) * kLanes), biases);
      unrolled<kLanes>([&](int k) { values[k] = values[k] + biases[k]; });
    }
    const int member = threadIdx.x % kTeam;
    int winner[kOutputs];
    unrolled<kOutputs>([&](int k) {
      best[k] = values[k * kOwn], winner[k] = member * kOwn;
      unrolled<kOwn - 1>([&](int j) {
        enter<kGradient>(values[k * kOwn + j + 1], member * kOwn + j + 1, best[k], winner[k]);
      });
    });
    ORTACT_UNROLL
    for (int distance = 1; distance < kTeam; distance *= 2) {
      enter<kGradient>(V(__shfl_down_sync(~0u, best[0].v, distance)),
                       kGradient ? __shfl_down_sync(~0u, winner[0], distance) : 0, best[0],
                       winner[0]);
    }
    if (kGradient && kTeam > 1) winner[0] = __shfl_up_sync(~0u, winner[0], member);
    if (first + p * kThreads >= packs) return;
    T* y = static_cast<T*>(job.y);
    if constexpr (kGradient) {
      Pack<T>::round([&](int k) {
        return select(winner[k / kOwn] == member * kOwn + k % kOwn, dy[p][k / kOwn], 0);
      }).store_aligned(y + index(p) * kLanes);
    } else if (member == 0) {
      Outputs::round([&](int k) { return best[k]; }).store_aligned(y + output(p));
    }
  });
}

template <class T, bool kGradient>
bool try_neighbours(const MaxoutJob& job, const Stream& stream) {
  const auto kernel = job.groups == 2    ? maxout_neighbours<T, 2, kGradient>
                      : job.groups == 4  ? maxout_neighbours<T, 4, kGradient>
                      : job.groups == 8  ? maxout_neighbours<T, 8, kGradient>
                      : job.groups == 16 ? maxout_neighbours<T, 16, kGradient>
                                         : nullptr;
  const int64_t size = job.shape.size(), packs = size / kPackLanes<T>;
  if (!kernel || job.width() != 1 || size % kPackLanes<T> != 0 || !tensors_are_aligned(job))
    return false;
  launch(kernel, {ceil_div(packs, kNeighbourPacks * kThreads)}, stream, job, ChannelBias<T>(job),
         packs);
  return true;
}

}  // namespace ortact::cuda
