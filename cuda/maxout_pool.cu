// Bias, Maxout and a MaxPool without overlaps, in one pass.
#include "cuda/index.cuh"
#include "cuda/shared.cuh"

namespace ortact::cuda {
namespace {

// The output as [outer, rows, columns, inner], where `channels` of `outer` make a sample, and the
// distances in X.
struct PoolPlan {
  int64_t outputs;
  Extent channels, rows, columns, inner;
  int64_t sample_step, row_step, column_step;
  int64_t channel_step, rival_step;  // in channels
};

// Where in its plane a pooled pixel's window begins. Leaves the plane's number in `pixel`.
template <class Index>
ORTACT_MATH Index window_start(const PoolPlan& plan, int size, Index& pixel) {
  const Index column = plan.columns.split(pixel), row = plan.rows.split(pixel);
  return (row * Index(plan.row_step) + column * Index(plan.column_step)) * size;
}

// Raises `best` to the largest biased element of a window. kSize is 0 if only known at run time.
template <int kLanes, int kSize, class T, class Index>
ORTACT_MATH void pool(const MaxoutPoolJob& job, const PoolPlan& plan, Index start, Index channel,
                      Value<T>* best) {
  using P = Pack<T, kLanes>;
  const int size = kSize ? kSize : int(job.size);
  const P bias = P::load_constant(static_cast<const T*>(job.bias) + channel);
  const T* row = static_cast<const T*>(job.x) + start;
#pragma unroll(kSize ? kSize : 1)
  for (int r = 0; r < size; ++r, row += Index(plan.row_step)) {
    const T* element = row;
#pragma unroll(kSize ? kSize : 1)
    for (int c = 0; c < size; ++c, element += Index(plan.column_step)) {
      const P x = P::load_constant(element);
      unrolled<kLanes>([&](int k) { best[k] = larger(best[k], x[k] + bias[k]); });
    }
  }
}

// A thread takes one pack of outputs. kGroups is 0 if only known at run time.
template <class T, int kLanes, int kGroups, int kSize>
__global__ void __launch_bounds__(kThreads)
    maxout_pool(const MaxoutPoolJob job, const PoolPlan plan) {
  const int64_t output = thread_index() * kLanes;
  if (output >= plan.outputs) return;
  Value<T> best[kLanes];
  unrolled<kLanes>([&](int k) { best[k] = -INFINITY; });
  with_narrowest(output, job.shape.size(), [&](auto index) {
    using Index = decltype(index);
    const Index lane = plan.inner.split(index), start = window_start(plan, int(job.size), index);
    const Index first = (plan.channels.split(index) + lane) * Index(plan.channel_step);
    const Index corner = index * Index(plan.sample_step) + start;
#pragma unroll 2
    for (int j = 0; j < (kGroups ? kGroups : int(job.groups)); ++j) {
      const Index rival = first + j * Index(plan.rival_step);
      pool<kLanes, kSize, T>(job, plan, corner + rival * Index(job.shape.inner), rival, best);
    }
  });
  Pack<T, kLanes>::round([&](int k) {
    return best[k];
  }).store_aligned(static_cast<T*>(job.y) + output);
}

// With the channels last, neighbouring outputs may read far apart. So a block first pools every
// channel of some pixels into shared memory, and then holds the contests there.
struct PixelPlan {
  int pixels, channels;
  math::SmallDivisor packs, outputs;  // of one pixel
};

template <class T, int kLanes, int kSize>
__global__ void __launch_bounds__(kThreads)
    pool_then_maxout(const MaxoutPoolJob job, const PoolPlan plan, const PixelPlan block) {
  using S = Arithmetic<T>;
  const int64_t first = reversed_block_index() * block.pixels,
                output = first * block.outputs.value();
  const int outputs =
      int(min(plan.outputs - output, int64_t(block.pixels * block.outputs.value())));
  const int packs = block.outputs.quotient(outputs) * block.packs.value();
  S* const pooled = shared_memory<S>();
  with_narrowest(first, job.shape.size(), [&](auto first_pixel) {
    using Index = decltype(first_pixel);
#pragma unroll(kLanes == 1 ? 4 : 1)
    for (int i = threadIdx.x; i < packs; i += kThreads) {
      Index pixel = first_pixel + block.packs.quotient(i);
      const Index channel = block.packs.remainder(i) * kLanes;
      const Index start = window_start(plan, int(job.size), pixel);
      Value<T> best[kLanes];
      unrolled<kLanes>([&](int k) { best[k] = -INFINITY; });
      pool<kLanes, kSize, T>(job, plan, pixel * Index(plan.sample_step) + start + channel, channel,
                             best);
      unrolled<kLanes>([&](int k) { pooled[i * kLanes + k] = best[k].v; });
    }
  });
  __syncthreads();
  for (int i = threadIdx.x; i < outputs; i += kThreads) {
    const S* rivals = pooled + block.outputs.quotient(i) * block.channels +
                      block.outputs.remainder(i) * int(plan.channel_step);
    Value<T> best = *rivals;
    ORTACT_ROLLED
    for (int j = 1; j < int(job.groups); ++j) best = larger(best, rivals[j * int(plan.rival_step)]);
    static_cast<T*>(job.y)[output + i] = T(best.v);
  }
}

template <class T, int kLanes, int kSize>
void launch_directly(const MaxoutPoolJob& job, const PoolPlan& plan, const Stream& stream) {
  constexpr int kTwo = kSize == 2 ? 2 : 0;
  launch(
      job.groups == kTwo ? maxout_pool<T, kLanes, kTwo, kSize> : maxout_pool<T, kLanes, 0, kSize>,
      {ceil_div(plan.outputs / kLanes, kThreads)}, stream, job, plan);
}

template <class T, int kLanes, int kSize>
void launch_in_two_steps(const MaxoutPoolJob& job, const PoolPlan& plan, const Stream& stream) {
  const int channels = int(job.shape.channels), outputs = int(channels / job.groups);
  const PixelPlan block{std::max(kThreads * kPackLanes<T> / channels, 1), channels,
                        math::SmallDivisor(channels / kLanes), math::SmallDivisor(outputs)};
  const Grid grid{ceil_div(plan.outputs, block.pixels * outputs), kThreads,
                  int(block.pixels * channels * sizeof(Arithmetic<T>))};
  launch(pool_then_maxout<T, kLanes, kSize>, grid, stream, job, plan, block);
}

template <class T, int kSize>
void choose_kernel(const MaxoutPoolJob& job, const PoolPlan& plan, const Stream& stream) {
  constexpr int kLanes = kPackLanes<T>;
  const bool aligned = tensors_are_aligned(job);
  if (aligned && job.strided && job.image.inner % kLanes == 0)
    return launch_directly<T, kLanes, kSize>(job, plan, stream);
  if (job.shape.inner == 1 && job.shape.channels * sizeof(Arithmetic<T>) <= kSharedBytes) {
    if (aligned && job.shape.channels % kLanes == 0)
      return launch_in_two_steps<T, kLanes, kSize>(job, plan, stream);
    if (job.groups * sizeof(T) > 28) return launch_in_two_steps<T, 1, kSize>(job, plan, stream);
  }
  launch_directly<T, 1, kSize>(job, plan, stream);
}

}  // namespace

void run(const MaxoutPoolJob& job, const Stream& stream) {
  const Image& image = job.image;
  const int64_t rows = image.rows / job.size, columns = image.columns / job.size;
  const int64_t channels = job.shape.channels, column_step = job.shape.inner == 1 ? channels : 1;
  const PoolPlan plan{image.outer * rows * columns * image.inner,
                      Extent(channels / job.groups / image.inner),
                      Extent(rows),
                      Extent(columns),
                      Extent(image.inner),
                      image.rows * image.columns * channels,
                      image.columns * column_step,
                      column_step,
                      job.strided ? 1 : job.groups,
                      job.rival_step()};
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    job.size == 2   ? choose_kernel<T, 2>(job, plan, stream)
    : job.size == 3 ? choose_kernel<T, 3>(job, plan, stream)
                    : choose_kernel<T, 0>(job, plan, stream);
  });
}

}  // namespace ortact::cuda
