// The gradient of a halving pool on planes whose rows would leave most of a vector empty. Each lane
// takes a plane, which makes them the channels of one image.
#pragma once

#include "cpu/halving_pool.h"
#include "cpu/transpose.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T, int kSide>
class SmallPlanesGrad {
  using S = Arithmetic<T>;
  static constexpr int64_t kLanes = Vec<S>::kLanes;

 public:
  explicit SmallPlanesGrad(const MaxPoolJob& job)
      : job_(job),
        plane_(int64_t{job.rows.size} * job.columns.size),
        dy_plane_(int64_t{job.rows.windows} * job.columns.windows) {}

  // Without a quick pick the alternative is scalar code, however wide the rows.
  bool is_suitable() const {
    const bool is_narrow = job_.columns.size < std::min(kLanes, kWideEnough) || !kHasQuickPick;
    return is_narrow && job_.inner == 1 && job_.outer >= kLanes &&
           std::max(plane_, dy_plane_) <= kMostElements;
  }

  int64_t tiles() const { return ceil_div(job_.outer, kLanes); }
  int64_t tile_elements() const { return plane_ * kLanes; }

  // Returns false, with the result unfinished, if X may hold a NaN.
  HWY_NOINLINE bool run(int64_t begin, int64_t end) const {
    alignas(64) S x[kRoom], dy[kRoom], y[kRoom];
    MaxPoolJob image = job_;
    image.shape = {plane_, kLanes, 1};
    image.outer = 1, image.inner = kLanes;
    image.x = x, image.dy = dy, image.y = y;
    const HalvingPoolGrad<S, kSide, ChannelSteps> kernel(image);
    for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
      const int64_t count = std::min(kLanes, job_.outer - first);
      const auto read = [&](const void* tensor, int64_t plane, S* to) {
        rows_to_lanes(static_cast<const T*>(tensor) + first * plane, count * plane, plane, to,
                      kLanes * plane);
      };
      read(job_.x, plane_, x);
      read(job_.dy, dy_plane_, dy);
      if (!kernel.run(0, kernel.tiles())) return false;
      lanes_to_rows(y, plane_, static_cast<T*>(job_.y) + first * plane_, count * plane_);
    }
    return true;
  }

 private:
  static constexpr int64_t kWideEnough = 12, kMostElements = (16 << 10) / sizeof(Vec<S>);
  static constexpr int64_t kRoom = (kMostElements + kLanes) * kLanes;

  const MaxPoolJob& job_;
  int64_t plane_, dy_plane_;
};

}  // namespace ortact::cpu::ORTACT_ISA
