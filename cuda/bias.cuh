#pragma once

#include "math/divisor.h"
#include "math/job.h"

namespace ortact::cuda {

// Finds the bias that belongs to each of several consecutive elements of x.
template <class T>
class ChannelBias {
 public:
  ChannelBias() = default;

  explicit ChannelBias(const Tensors& tensors) : bias_(static_cast<const T*>(tensors.bias)) {
    if (bias_) {
      channels_ = math::Divisor(tensors.shape.channels);
      inner_ = math::Divisor(tensors.shape.inner);
    }
  }

  ORTACT_INLINE explicit operator bool() const { return bias_ != nullptr; }

  // The biases of Pack::kLanes elements from `index` on. Pack::generate(next) calls next() for
  // each lane in turn.
  template <class Pack>
  ORTACT_MATH Pack run(int64_t index) const {
    const int64_t inner = inner_.value(), row = inner == 1 ? index : inner_.quotient(index);
    const int64_t channel = channels_.remainder(row);
    const auto capped = [](int64_t count) {
      return int(count < Pack::kLanes ? count : Pack::kLanes);
    };
    int columns_left = capped((row + 1) * inner - index);
    int channels_left = capped(channels_.value() - channel);
    const T* bias = bias_ + channel;
    if (columns_left == Pack::kLanes) return Pack::broadcast(*bias);
    if (inner == 1 && channels_left == Pack::kLanes) return Pack::load(bias);
    return Pack::generate([&, columns = capped(inner), channels = capped(channels_.value())] {
      const T* current = bias;
      if (--columns_left == 0) {
        columns_left = columns;
        ++bias;
        if (--channels_left == 0) channels_left = channels, bias = bias_;
      }
      return *current;
    });
  }

 private:
  const T* bias_ = nullptr;
  math::Divisor channels_{}, inner_{};
};

}  // namespace ortact::cuda
