// The two ways for vectors to step along a row of windows that are kSide wide and two apart.
// Each lane has one window, and writes the two columns at which that window begins. The steps go on
// past the last window, with a dY of zero, until every column is written. The nearest column stands
// in for padding, and takes its share.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// A vector holds some of one window's channels.
template <class S, int kSide>
class ChannelSteps {
  using V = Vec<S>;

 public:
  struct Step {
    int64_t sources[kSide], window, count;
    bool has_window, has_even, has_odd;

    template <class T>
    ORTACT_INLINE void prefetch(const T* row, int64_t ahead) const {
      V::prefetch(row + sources[0], ahead);
      V::prefetch(row + sources[1], ahead);
    }

    template <class T>
    ORTACT_INLINE void load(const T* row, const T*, V* candidates) const {
      ORTACT_UNROLL
      for (int j = 0; j < kSide; ++j) candidates[j] = V::load(row + sources[j], count);
    }

    template <class T>
    ORTACT_INLINE V load_dy(const T* row, const T*) const {
      return has_window ? V::load(row + window, count) : V(0);
    }

    ORTACT_INLINE V from_the_left(V previous, V) const { return previous; }

    template <class T>
    ORTACT_INLINE void store(V even, V odd, T* row) const {
      if (HWY_LIKELY(has_even)) {
        even.store(row + sources[0], count);
      } else {
        odd = odd + even;
      }
      if (HWY_LIKELY(has_odd)) odd.store(row + sources[1], count);
    }
  };

  explicit ChannelSteps(const MaxPoolJob& job) : columns_(job.columns), inner_(job.inner) {}

  int64_t chains() const { return ceil_div(inner_, V::kLanes); }

  // Calls body(step, chain). The last step of the same chain held the windows to the left.
  template <class Body>
  ORTACT_INLINE void for_each(Body body) const {
    const int64_t inner = inner_, size = columns_.size, windows = columns_.windows;
    const int64_t count = std::min<int64_t>(inner, V::kLanes);
    for (int64_t window = 0, left = -columns_.pad; left < size; ++window, left += 2) {
      Step step{{}, 0, count, window < windows, left >= 0, left + 1 < size};
      for (int64_t chain = 0; chain * V::kLanes < inner; ++chain) {
        const int64_t channel = std::min(chain * V::kLanes, inner - count);  // the last may overlap
        step.window = window * inner + channel;
        ORTACT_UNROLL
        for (int j = 0; j < kSide; ++j)
          step.sources[j] = std::clamp<int64_t>(left + j, 0, size - 1) * inner + channel;
        body(step, chain);
      }
    }
  }

 private:
  math::PoolAxis columns_;
  int64_t inner_;
};

// A vector holds all the channels of several windows, picked from two vectors of X.
template <class S, int kSide>
class WindowSteps {
  using V = Vec<S>;
  using Pair = Vec<S, 2>;

 public:
  struct Step {
    alignas(V) typename V::Picks sources[kSide], neighbours, targets[2];
    int64_t origin, window, y_count, padded_lanes;
    S dy_count;

    template <class T>
    ORTACT_INLINE void prefetch(const T* row, int64_t ahead) const {
      Pair::prefetch(row + origin, ahead);
    }

    // Loads run on into the next rows, as far as the tensor's `end`.
    template <class T>
    ORTACT_INLINE void load(const T* row, const T* end, V* candidates) const {
      const Pair pair = Pair::load(row + origin, end - origin - row);
      ORTACT_UNROLL
      for (int j = 0; j < kSide; ++j)
        candidates[j] = V::pick(pair.part(0), pair.part(1), sources[j]);
    }

    template <class T>
    ORTACT_INLINE V load_dy(const T* row, const T* end) const {
      return select(V::lane_numbers() < dy_count, V::load(row + window, end - window - row), V(0));
    }

    ORTACT_INLINE V from_the_left(V previous, V own) const {
      return V::pick(previous, own, neighbours);
    }

    template <class T>
    ORTACT_INLINE void store(V even, V odd, T* row) const {
      if (HWY_UNLIKELY(padded_lanes))
        odd = select(V::lane_numbers() < padded_lanes, odd + even, odd);
      V::pick(even, odd, targets[0]).store(row + origin, y_count);
      if (y_count <= V::kLanes) return;
      V::pick(even, odd, targets[1]).store(row + origin + V::kLanes, y_count - V::kLanes);
    }
  };

  static int windows_per_step(int64_t inner) { return int(2 * V::kLanes / inner - kSide + 2) / 2; }

  explicit WindowSteps(const MaxPoolJob& job) {
    const int inner = int(job.inner), size = job.columns.size, windows = windows_per_step(inner);
    steps_.reserve(ceil_div(size + job.columns.pad, 2 * windows));
    for (int first = 0; job.columns.start(first) < size; first += windows) {
      const int left = job.columns.start(first), origin = std::max(left, 0);
      Step& step = steps_.emplace_back();
      step.origin = origin * inner;
      step.window = std::min(first, job.columns.windows) * inner;
      step.y_count = (std::min(left + 2 * windows, size) - origin) * inner;
      step.dy_count = S(std::min(windows, job.columns.windows - first) * inner);
      step.padded_lanes = (origin - left) * inner;
      for (int window = 0, lane = 0; window < windows; ++window) {
        for (int channel = 0; channel < inner; ++channel, ++lane) {
          step.neighbours[lane] = lane - inner + (window ? V::kLanes : windows * inner);
          for (int j = 0; j < kSide; ++j) {
            const int column = left + 2 * window + j;
            const int at = (std::clamp(column, 0, size - 1) - origin) * inner + channel;
            step.sources[j][lane] = at;
            if (j < 2 && column >= 0 && column < size)
              step.targets[at / V::kLanes][at % V::kLanes] = j * V::kLanes + lane;
          }
        }
      }
    }
  }

  int64_t chains() const { return 1; }

  template <class Body>
  ORTACT_INLINE void for_each(Body body) const {
    for (const Step& step : steps_) body(step, 0);
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace ortact::cpu::ORTACT_ISA
