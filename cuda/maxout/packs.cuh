// Straight from global memory, for rows of whole packs.
#pragma once

#include "cuda/bias.cuh"
#include "cuda/launch.cuh"
#include "cuda/maxout/contest.cuh"

namespace ortact::cuda {

// kGroups is 0 if only known at run time.
template <class T, int kLanes, int kGroups, bool kGradient>
__global__ void __launch_bounds__(kThreads)
    maxout_packs(const MaxoutJob job, const ChannelBias<T> bias, const Extent width,
                 const int64_t outputs, const int64_t rival_step) {
  using P = Pack<T, kLanes>;
  const int64_t output = thread_index() * kLanes;
  if (output >= outputs) return;
  const int groups = kGroups ? kGroups : int(job.groups);
  const int64_t step = width.value();
  const int64_t input = with_narrowest(output, outputs, [&](auto row) {
    const auto column = width.split(row);
    return int64_t(row) * groups * step + column;
  });
  const T* x = static_cast<const T*>(job.x) + input;
  T* y = static_cast<T*>(job.y) + (kGradient ? input : output);
  P held[kGroups + 1];
  unrolled<kGroups>([&](int j) { held[j] = P::load_aligned(x + j * step); });
  const P dy = kGradient ? P::load_aligned(static_cast<const T*>(job.dy) + output) : P{};
  const auto run = [&](auto add_bias) {
    Value<T> upstream[kLanes];
    unrolled<kLanes>([&](int k) { upstream[k] = dy[k]; });
    const auto read = [&](int j, Value<T>* values) {
      const P candidate = kGroups ? held[j] : P::load_aligned(x + j * step);
      unrolled<kLanes>([&](int k) { values[k] = candidate[k]; });
      add_bias(j, values);
    };
    compete<kLanes, kGradient>(groups, read, upstream, [&](int j, auto value) {
      P::round(value).store_aligned(y + j * step);
    });
  };
  if (!bias) return run([](int, Value<T>*) {});
  run([&, first = bias.locate(input)](int j, Value<T>* values) {
    Value<T> biases[kLanes];
    bias.template look_up<kLanes>({first.channel + j * rival_step, first.columns}, biases);
    unrolled<kLanes>([&](int k) { values[k] = values[k] + biases[k]; });
  });
}

template <class T, int kLanes, int kGroups, bool kGradient>
void launch_packs(const MaxoutJob& job, const Stream& stream) {
  const int64_t outputs = job.rows() * job.width();
  launch(maxout_packs<T, kLanes, kGroups, kGradient>, {ceil_div(outputs / kLanes, kThreads)},
         stream, job, ChannelBias<T>(job), Extent(job.width()), outputs, job.rival_step());
}

}  // namespace ortact::cuda
