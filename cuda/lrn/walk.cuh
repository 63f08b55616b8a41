// Channels first: a thread walks down one pixel's channels, so that each is read once.
#pragma once

#include "cuda/lrn/conveyor.cuh"
#include "cuda/lrn/history.cuh"

namespace ortact::cuda {

inline constexpr int kWalkThreads = 384, kWalkBytes = 72 << 10;
inline constexpr int kInputBuffers = 3, kOutputBuffers = 2;

template <bool kGradient>
inline constexpr int kWalkBuffers = kOutputBuffers + (kGradient ? 2 : 1) * kInputBuffers;

template <class T, bool kFive>
using History = std::conditional_t<kFive, RegisterHistory<Value<T>, kPackLanes<T>>,
                                   RingHistory<Value<T>, kPackLanes<T>>>;

// Each block walks `stretch` channels.
template <class T, bool kGradient, bool kFive>
__global__ void __maxnreg__(kGradient ? 80 : 56)
    lrn_walk(const __grid_constant__ LrnOperands<T> operands,
             const __grid_constant__ ConveyorPlan<T> plan, const math::SmallDivisor stretches,
             const int stretch) {
  using V = Value<T>;
  constexpr int kRun = kPackLanes<T>;
  const LrnJob& job = operands.job;
  const int channels = int(job.shape.channels), width = plan.columns.width.value();
  const int before = kFive ? 2 : int(job.window.before), after = kFive ? 2 : int(job.window.after);
  const int reach = before + after;

  const int band = plan.columns.band(), group = stretches.quotient(band);
  const int64_t sample = int64_t(group) * plan.samples;
  const Pixels pixels{sample, int(min(int64_t(plan.samples), job.shape.outer - sample)),
                      int(plan.columns.first_column()), plan.columns.columns()};
  const int begin = (band - group * stretches.value()) * stretch,
            end = min(begin + stretch, channels);

  // The inputs run ahead of the output, and start early enough to fill the histories.
  const int x_lead = kGradient ? reach : after;
  const int first = begin - (((kGradient ? 2 : 1) * reach + kRun - 1) & -kRun);
  Conveyor<const T> x_in(plan, pixels, operands.x(), first + x_lead);
  Conveyor<const T> dy_in(plan, pixels, operands.dy(), first + before);
  Conveyor<T> y_out(plan, pixels, operands.y(), begin);

  T* const outputs = shared_memory<T>();
  T* const inputs = outputs + kOutputBuffers * plan.step_elements;
  const int dy_offset = kInputBuffers * plan.step_elements, pitch = plan.columns.pitch;
  const auto next = [&](int buffer) {
    return buffer + plan.step_elements == dy_offset ? 0 : buffer + plan.step_elements;
  };
  int fetching = 0, reading = 0, writing = 0;
  const auto fetch = [&](int channel) {
    if (channel < end) {
      x_in.step(inputs + fetching);
      if (kGradient) dy_in.step(inputs + dy_offset + fetching);
    }
    __pipeline_commit();
    fetching = next(fetching);
  };
  ORTACT_ROLLED
  for (int k = 0; k < kInputBuffers - 1; ++k) fetch(first + k * kRun);

  const int own_sample = plan.columns.width.quotient(threadIdx.x),
            column = threadIdx.x - own_sample * width;
  const bool has_pixel = own_sample < pixels.samples && column < pixels.columns;
  const int own = own_sample * plan.piece_pitch + column;
  const auto read = [&](const T* from, int channel, const T* bias, V* run) {
    unrolled<kRun>([&](int k) { run[k] = widen(from[own + k * pitch]); });
    const auto rectify = [&](int k) { run[k] = at_least(run[k] + widen(bias[channel + k]), 0); };
    if (channel >= 0 && channel + kRun <= channels) {
      if (bias) unrolled<kRun>(rectify);
      return;
    }
    unrolled<kRun>([&](int k) {
      if (unsigned(channel + k) >= unsigned(channels)) {
        run[k] = 0;
      } else if (bias) {
        rectify(k);
      }
    });
  };

  auto* rings =
      reinterpret_cast<Arithmetic<T>*>(outputs + kWalkBuffers<kGradient> * plan.step_elements);
  History<T, kFive> xs(reach, rings);
  std::conditional_t<kGradient, History<T, kFive>, History<T, true>> coupled(reach, rings),
      direct(before, rings);
  V highest = 0;
  const auto compute = [&](int channel) {
    V x[kRun], sums[kRun], y[kRun];
    read(inputs + reading + x_in.start(), channel + x_lead, kGradient ? nullptr : operands.bias(),
         x);
    xs.push(x);
    if (channel + kRun + (kGradient ? reach : 0) <= begin) return;
    window_sums<kRun>(
        reach + 1, [&](int j, int k, V total) { return mul_add(xs.at(j, k), xs.at(j, k), total); },
        sums);
    unrolled<kRun>([&](int k) { highest = max_number(highest, sums[k]), x[k] = xs.at(before, k); });
    if constexpr (kGradient) {
      V dy[kRun], own_terms[kRun], shared_terms[kRun];
      read(inputs + dy_offset + reading + dy_in.start(), channel + before, nullptr, dy);
      gradient_terms<kRun>(operands.formula, sums, x, dy, own_terms, shared_terms);
      direct.push(own_terms);
      coupled.push(shared_terms);
      if (channel < begin) return;
      window_sums<kRun>(
          reach + 1, [&](int j, int k, V total) { return coupled.at(j, k) + total; }, sums);
      unrolled<kRun>(
          [&](int k) { y[k] = operands.formula.gradient(direct.at(0, k), xs.at(0, k), sums[k]); });
    } else {
      normalize<kRun>(operands.formula, sums, x, y);
    }
    unrolled<kRun>([&](int k) { outputs[writing + y_out.start() + own + k * pitch] = T(y[k].v); });
  };

  ORTACT_ROLLED
  for (int channel = first;; channel += kRun) {
    __pipeline_wait_prior(kInputBuffers - 2);
    __syncthreads();
    fetch(channel + (kInputBuffers - 1) * kRun);
    if (channel > begin) y_out.step(outputs + writing);
    if (channel >= end) break;
    writing = plan.step_elements - writing;
    if (has_pixel) compute(channel);
    reading = next(reading);
  }

  __syncthreads();
  if (!operands.formula.covers(0, highest.v)) {
    const int64_t index =
        (sample + own_sample) * plan.sample_size + begin * plan.plane + pixels.column + column;
    redo_in_double(job, index, end - begin, operands.y() + index, plan.plane);
  }
}

template <class T, bool kGradient, bool kFive>
bool try_walk(const LrnOperands<T>& operands, const Stream& stream) {
  constexpr int kRun = kPackLanes<T>;
  const Shape& shape = operands.job.shape;
  const math::LrnWindow& window = operands.job.window;
  if (shape.inner < 32 || (shape.channels + 256) * shape.inner > 1 << 30 ||
      !operands.zeros_can_pad()) {
    return false;
  }
  const int reach = int(window.before + window.after);
  const auto scalars = History<T, kFive>::scalars;
  const int ring_bytes =
      sizeof(Arithmetic<T>) *
      (kGradient ? 2 * scalars(reach) + scalars(int(window.before)) : scalars(reach));
  const int thread_bytes = ring_bytes + kWalkBuffers<kGradient> * kPackBytes;
  const ConveyorPlan<T> plan(shape,
                             std::clamp(kWalkBytes / thread_bytes / 32 * 32, 128, kWalkThreads));
  const int bytes =
      plan.threads() * ring_bytes + kWalkBuffers<kGradient> * plan.step_elements * sizeof(T);
  if (bytes > stream.most_shared_bytes()) return false;

  // Shorter walks make enough blocks to fill the device, but each must fill its histories anew.
  const int64_t blocks = ceil_div(shape.outer, plan.samples) * plan.columns.tiles.value();
  const int64_t wanted = ceil_div(shape.channels, ceil_div(1 << 19, blocks * plan.threads()));
  const int64_t shortest = (kGradient ? 2 : 1) * 4 * std::max(reach, 4);
  const int stretch =
      int(ceil_div(even_part(shape.channels, std::max(wanted, shortest)), kRun)) * kRun;
  const math::SmallDivisor stretches(int(ceil_div(shape.channels, stretch)));
  launch(lrn_walk<T, kGradient, kFive>, {blocks * stretches.value(), plan.threads(), bytes}, stream,
         operands, plan, stretches, stretch);
  return true;
}

}  // namespace ortact::cuda
