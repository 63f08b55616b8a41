// Bias, Maxout and a MaxPool without overlaps, in one pass: a thread takes one pack of outputs.
#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {
namespace {

// The output as [outer, rows, columns, inner]; `channels` of `outer` make a sample.
struct Output {
  int64_t size;
  math::Divisor channels, rows, columns, inner;
};

// kUsual: two groups and windows of 2×2, whose eight loads then travel together.
template <class T, int kLanes, bool kUsual>
__global__ void __launch_bounds__(kThreads)
    maxout_pool(const MaxoutPoolJob job, const Output output) {
  using P = Pack<T, kLanes>;
  const int64_t index = thread_index() * kLanes;
  if (index >= output.size) return;
  const int64_t groups = kUsual ? 2 : job.groups, size = kUsual ? 2 : job.size;
  const int64_t pixel = output.inner.quotient(index), line = output.columns.quotient(pixel);
  const int64_t plane = output.rows.quotient(line), sample = output.channels.quotient(plane);
  const int64_t channel = output.channels.remainder(plane) + output.inner.remainder(index);
  const int64_t column_step = job.shape.inner == 1 ? job.shape.channels : 1;
  const int64_t row_step = job.image.columns * column_step;
  const T* corner =
      static_cast<const T*>(job.x) +
      sample * job.image.rows * job.image.columns * job.shape.channels +
      (output.rows.remainder(line) * row_step + output.columns.remainder(pixel) * column_step) *
          size;

  Value<T> best[kLanes];
  unrolled<kLanes>([&](int k) { best[k] = -INFINITY; });
  for (int64_t j = 0; j < groups; ++j) {
    const int64_t rival = job.strided ? j * output.channels.value() * output.inner.value() + channel
                                      : channel * groups + j;
    const P bias = P::load_aligned(static_cast<const T*>(job.bias) + rival);
    for (int64_t r = 0; r < size; ++r) {
      for (int64_t c = 0; c < size; ++c) {
        const P x =
            P::load_aligned(corner + rival * job.shape.inner + r * row_step + c * column_step);
        unrolled<kLanes>([&](int k) { best[k] = larger(best[k], x[k] + bias[k]); });
      }
    }
  }
  P::round([&](int k) { return best[k]; }).store_aligned(static_cast<T*>(job.y) + index);
}

template <class T, int kLanes>
void launch_for(const MaxoutPoolJob& job, const Output& output, const Stream& stream) {
  const bool usual = job.groups == 2 && job.size == 2;
  launch(usual ? maxout_pool<T, kLanes, true> : maxout_pool<T, kLanes, false>,
         {ceil_div(output.size / kLanes, kThreads)}, stream, job, output);
}

}  // namespace

void run(const MaxoutPoolJob& job, const Stream& stream) {
  const Image& image = job.image;
  const int64_t rows = image.rows / job.size, columns = image.columns / job.size;
  const Output output{image.outer * rows * columns * image.inner,
                      math::Divisor(job.shape.channels / job.groups / image.inner),
                      math::Divisor(rows), math::Divisor(columns), math::Divisor(image.inner)};
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    const bool packed = job.strided && image.inner % kPackLanes<T> == 0 && tensors_are_aligned(job);
    packed ? launch_for<T, kPackLanes<T>>(job, output, stream)
           : launch_for<T, 1>(job, output, stream);
  });
}

}  // namespace ortact::cuda
