// Sums over windows of channels, where a warp's lanes hold consecutive runs of elements and pixels
// may begin anywhere.
#pragma once

#include "cuda/lrn/window.cuh"

namespace ortact::cuda {

inline constexpr int kLaneRun = 8, kLaneReach = 2 * kLaneRun;

// Which of a run's elements share a pixel, as factors of 0 or 1. Such a factor lets infinity and
// NaN through to another pixel, as NaN, and the kernel watches for that.
template <class V>
class PixelLinks {
 public:
  ORTACT_MATH PixelLinks(const int* channel, int channels) {
    unrolled<kLaneRun>([&](int k) {
      joined_[k] = channel[k] > 0;
      open_[0][k] = channel[k] > k;
      open_[1][k] = channel[kLaneRun - 1 - k] + k + 1 < channels;
    });
    through_[0] = channel[0] > kLaneRun;
    through_[1] = channel[kLaneRun - 1] + kLaneRun + 1 < channels;
  }

  // For kRuns runs with the same channels. The whole warp calls this.
  template <int kRuns>
  ORTACT_MATH void sum_windows(int before, int after, const V* terms, V* sums) const {
    unrolled<kRuns * kLaneRun>([&](int k) { sums[k] = terms[k]; });
    add_sides<kRuns, 0>(before, terms, sums);
    add_sides<kRuns, 1>(after, terms, sums);
  }

 private:
  template <int kRuns, int kSide>
  ORTACT_MATH void add_sides(int reach, const V* terms, V* sums) const {
    with_constant<0, kLaneReach>(reach, [&](auto constant) {
      unrolled<kRuns>([&](int r) {
        add_side<kSide, decltype(constant)::value>(terms + r * kLaneRun, sums + r * kLaneRun);
      });
    });
  }

  // Side 0 is that of the lower channels. Side 1 mirrors it: `i` counts from the side's own end.
  template <int kSide, int kReach>
  ORTACT_MATH void add_side(const V* terms, V* sums) const {
    const auto at = [](int i) { return kSide ? kLaneRun - 1 - i : i; };
    const auto joined = [&](int i) { return joined_[kSide ? kLaneRun - i : i]; };
    const auto from_lane = [](V v, int distance) -> V {
      return kSide ? __shfl_down_sync(~0u, v.v, distance) : __shfl_up_sync(~0u, v.v, distance);
    };

    // tails[i] totals those of the run's last i + 1 terms that lie in the next run's first pixel.
    V tails[kLaneRun], tail = kNothing;
    unrolled<kLaneRun>([&](int i) {
      tails[i] = tail = mul_add(terms[at(kLaneRun - 1 - i)], open_[1 - kSide][i], tail);
    });
    const V whole_run = kReach >= kLaneRun ? from_lane(tails[kLaneRun - 1], 1) : 0;

    unrolled<kLaneRun>([&](int i) {
      V& sum = sums[at(i)];
      const int outside = kReach - i, first = outside > 0 ? 0 : -outside;
      if (first < i) {
        V inside = terms[at(first)];
        unrolled<kLaneRun>([&](int j) {
          if (j > first && j < i) inside = mul_add(inside, joined(j), terms[at(j)]);
        });
        sum = mul_add(inside, joined(i), sum);
      }
      if (outside <= 0) return;
      V far = outside < kLaneRun ? from_lane(tails[outside - 1], 1) : whole_run;
      if (outside > kLaneRun)
        far = mul_add(from_lane(tails[outside - kLaneRun - 1], 2), through_[kSide], far);
      sum = mul_add(far, open_[kSide][i], sum);
    });
  }

  V joined_[kLaneRun];   // with the previous element
  V open_[2][kLaneRun];  // with the nearest element of each side's run
  V through_[2];         // each end, with something beyond that side's run
};

}  // namespace ortact::cuda
