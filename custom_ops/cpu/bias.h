// The bias, written out beside X's elements so that loops can load it like a tensor.
#pragma once

#include <algorithm>

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
class BiasTape {
  using S = Arithmetic<T>;
  using V = Vec<S>;

 public:
  static constexpr int64_t kSpan = 2048;

  explicit BiasTape(const Tensors& tensors)
      : bias_(static_cast<const T*>(tensors.bias)),
        channels_(tensors.shape.channels),
        inner_(channels_ == 1 ? tensors.shape.size() : tensors.shape.inner),
        period_(channels_ * inner_) {
    if (bias_ && repeats()) write(0, std::min(period_ + kSpan, tensors.shape.size()));
  }

  explicit operator bool() const { return bias_ != nullptr; }

  // The biases of at most kSpan elements from `index` on. They last until the next call.
  const S* at(int64_t index, int64_t count) {
    if (repeats()) return tape_ + index % period_;
    write(index % period_, count);
    return tape_;
  }

  // Widens `count` elements of x from `index` on, and stores finish(x + bias) at `to`.
  template <class Finish>
  ORTACT_INLINE void add(const T* x, int64_t index, int64_t count, S* to, Finish finish) {
    for (int64_t done = 0; done < count; done += kSpan) {
      const int64_t span = std::min(kSpan, count - done);
      const S* bias = at(index + done, span);
      for (int64_t i = 0; i < span; i += V::kLanes) {
        const V sum = V::load(x + index + done + i, span - i) + V::load(bias + i, span - i);
        finish(sum).store(to + done + i, span - i);
      }
    }
  }

 private:
  bool repeats() const { return period_ <= kSpan; }

  // Whole vectors are stored, and the next run overwrites the surplus.
  HWY_NOINLINE void write(int64_t phase, int64_t count) {
    const int64_t channels = channels_, inner = inner_;
    const T* bias = bias_;
    int64_t channel = phase / inner, run = inner == 1 ? channels - channel : inner - phase % inner;
    if (inner == 1) {
      for (int64_t at = 0; at < count; at += run, run = channels, channel = 0) {
        for (int64_t i = 0; i < std::min(run, count - at); i += V::kLanes)
          V::load(bias + channel + i, run - i).store(tape_ + at + i);
      }
      return;
    }
    const auto for_rows = [&](auto fill) ORTACT_LAMBDA {
      for (int64_t i = 0; i < count; i += run, run = inner) {
        fill(tape_ + i, std::min(run, count - i), hwy::ConvertScalarTo<S>(bias[channel]));
        if (++channel == channels) channel = 0;
      }
    };
    if (inner <= 4) return for_rows([](S* to, int64_t, S value) { std::fill_n(to, 4, value); });
    for_rows([](S* to, int64_t length, S value) ORTACT_LAMBDA {
      for (int64_t i = 0; i < length; i += V::kLanes) V(value).store(to + i);
    });
  }

  const T* bias_;
  int64_t channels_, inner_, period_;
  alignas(64) S tape_[2 * kSpan + V::kLanes + 4];
};

}  // namespace ortact::cpu::ORTACT_ISA
