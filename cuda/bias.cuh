// Finds the bias that belongs to each of several consecutive elements of x.
#pragma once

#include <numeric>

#include "cuda/index.cuh"
#include "cuda/pack.cuh"

namespace ortact::cuda {

template <class T>
class ChannelBias {
 public:
  // An element's channel, and how many elements from it on share that channel, up to a pack.
  struct Place {
    int64_t channel;
    int columns;
  };

  explicit ChannelBias(const Tensors& tensors)
      : bias_(static_cast<const T*>(tensors.bias)), size_(tensors.shape.size()) {
    if (bias_) channels_ = Extent(tensors.shape.channels), inner_ = Extent(tensors.shape.inner);
  }

  ORTACT_INLINE explicit operator bool() const { return bias_ != nullptr; }

  // After how many packs the biases repeat.
  int64_t period() const {
    return std::lcm(channels_.value() * inner_.value(), kPackLanes<T>) / kPackLanes<T>;
  }

  ORTACT_MATH Place locate(int64_t element) const {
    return with_narrowest(element, size_, [&](auto index) {
      const int columns = up_to_a_pack(decltype(index)(inner_.value()) - inner_.split(index));
      return Place{channels_.split(index), columns};
    });
  }

  template <int kLanes>
  ORTACT_MATH void look_up(Place place, Value<T>* values) const {
    const int64_t channels = channels_.value(), inner = inner_.value();
    const T* bias = bias_ + place.channel;
    const auto fill = [&](auto next) { unrolled<kLanes>([&](int k) { values[k] = next(k); }); };
    if (kLanes == 1 || place.columns >= kLanes) {
      fill([own = widen(*bias)](int) { return own; });
    } else if (inner >= kLanes) {
      const Value<T> own = widen(*bias),
                     next = widen(place.channel + 1 == channels ? *bias_ : bias[1]);
      fill([&](int k) { return select(k < place.columns, own, next); });
    } else if (inner == 1 && channels % kLanes == 0 && misalignment(bias) == 0 &&
               place.channel + kLanes <= channels) {
      fill([pack = Pack<T, kLanes>::load_aligned(bias)](int k) { return pack[k]; });
    } else if (inner == 1 && channels <= INT32_MAX) {
      int channel = int(place.channel) - 1;
      fill([&](int) {
        channel = channel + 1 == int(channels) ? 0 : channel + 1;
        return widen(bias_[channel]);
      });
    } else {
      fill([&](int) {
        const T own = *bias;
        if (--place.columns == 0) {
          place.columns = int(inner);
          if (++bias == bias_ + channels) bias = bias_;
        }
        return widen(own);
      });
    }
  }

 private:
  template <class Index>
  static ORTACT_MATH int up_to_a_pack(Index count) {
    return int(min(count, Index(kPackLanes<T>)));
  }

  const T* bias_;
  int64_t size_;
  Extent channels_{}, inner_{};
};

}  // namespace ortact::cuda
