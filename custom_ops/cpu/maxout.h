// Maxout and its gradient, on X seen as [rows, groups, width].
#pragma once

#include "cpu/tasks.h"
#include "cpu/vec.h"
#include "math/bias.h"
#include "math/maximum.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
class Maxout {
  using S = Arithmetic<T>;
  using V = Vec<S>;

 public:
  explicit Maxout(const MaxoutJob& job)
      : x_(static_cast<const T*>(job.x)),
        dy_(static_cast<const T*>(job.dy)),
        y_(static_cast<T*>(job.y)),
        bias_(job),
        groups_(job.groups),
        width_(job.width()) {}

  // Does the work for elements [begin, end) of Y; `begin` is a multiple of granule().
  void run(int64_t begin, int64_t end) const {
    if (width_ == 1 && groups_ == 2) return neighbours<2>(begin, end);
    if (width_ == 1 && groups_ == 4) return neighbours<4>(begin, end);
    if (width_ == 1 && groups_ == 8) return neighbours<8>(begin, end);
    if (width_ == 1 && groups_ == 16) return neighbours<16>(begin, end);
    if (is_narrow()) return narrow_rows(begin, end);
    groups_ == 2 ? wide_rows<2>(begin, end) : wide_rows<0>(begin, end);
  }

  // Sends the outputs from `first` on to `to`.
  void write_to(T* to, int64_t first) { y_ = to - first; }

  int64_t granule() const { return is_narrow() ? width_ * V::kLanes : V::kLanes; }

 private:
  static constexpr int kNarrowElements = 4096;  // of X, widened at one time

  bool is_narrow() const {
    return width_ * 4 <= V::kLanes && groups_ * width_ * V::kLanes <= kNarrowElements;
  }

  ORTACT_INLINE V input(int64_t index, int64_t count) const {
    const V x = V::load(x_ + index, count);
    return bias_ ? x + bias_.template run<V>(index) : x;
  }

  // One vector of outputs. emit(j, part) stores a candidate's gradient.
  template <class Candidate, class Emit>
  ORTACT_INLINE void compete(int64_t groups, int64_t output, int64_t count, Candidate candidate,
                             Emit emit) const {
    V best = candidate(0), winner = 0, place = 0;
    if (!dy_) {
      for (int64_t j = 1; j < groups; ++j) best = larger(best, candidate(j));
      return best.store(y_ + output, count);
    }
    // Places are counted in floating point, exactly up to 2^24.
    for (int64_t j = 1; j < groups; ++j)
      math::challenge(candidate(j), place = place + 1, best, winner);
    const V upstream = V::load(dy_ + output, count);
    place = 0;
    for (int64_t j = 0; j < groups; ++j, place = place + 1)
      emit(j, select(winner == place, upstream, V(0)));
  }

  // Vectors lie along the rows. kGroups is 0 if only known at run time.
  template <int kGroups>
  HWY_NOINLINE void wide_rows(int64_t begin, int64_t end) const {
    const Maxout self = *this;  // a local copy stays in registers
    const int64_t groups = kGroups ? kGroups : groups_, width = width_;
    for (int64_t row = begin / width; row * width < end; ++row) {
      const int64_t row_end = std::min(end, (row + 1) * width),
                    skipped = row * (groups - 1) * width;
      for (int64_t i = std::max(begin, row * width); i < row_end; i += V::kLanes) {
        const int64_t count = row_end - i;
        self.compete(
            groups, i, count,
            [&](int64_t j) ORTACT_LAMBDA { return self.input(i + skipped + j * width, count); },
            [&](int64_t j, V part)
                ORTACT_LAMBDA { part.store(self.y_ + i + skipped + j * width, count); });
      }
    }
  }

  // Rows of width 1, with a power of two of groups: shuffles sort the candidates into vectors.
  template <int kGroups>
  HWY_NOINLINE void neighbours(int64_t begin, int64_t end) const {
    const Maxout self = *this;
    for (int64_t i = begin; i < end; i += V::kLanes) {
      const int64_t first = i * kGroups, count = (end - i) * kGroups;
      V v[kGroups];
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j)
        v[j] = self.input(first + j * V::kLanes, count - j * V::kLanes);
      transpose<kGroups, false>(v);
      self.compete(
          kGroups, i, end - i, [&](int64_t j) ORTACT_LAMBDA { return v[j]; },
          [&](int64_t j, V part) ORTACT_LAMBDA { v[j] = part; });
      if (!self.dy_) continue;
      transpose<kGroups, true>(v);
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j)
        v[j].store(self.y_ + first + j * V::kLanes, count - j * V::kLanes);
    }
  }

  // [lanes, kGroups] to [kGroups, lanes], or back.
  template <int kGroups, bool kBack>
  static ORTACT_INLINE void transpose(V* v) {
    ORTACT_UNROLL
    for (int round = 1; round < kGroups; round *= 2) {
      V next[kGroups];
      ORTACT_UNROLL
      for (int j = 0; j < kGroups / 2; ++j) {
        V a = v[kBack ? j : 2 * j], b = v[kBack ? j + kGroups / 2 : 2 * j + 1];
        kBack ? V::interleave(a, b) : V::deinterleave(a, b);
        next[kBack ? 2 * j : j] = a;
        next[kBack ? 2 * j + 1 : j + kGroups / 2] = b;
      }
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j) v[j] = next[j];
    }
  }

  // Other rows that would leave most of a vector empty: transposed through scratch memory.
  HWY_NOINLINE void narrow_rows(int64_t begin, int64_t end) const {
    const Maxout self = *this;
    const int64_t groups = groups_, width = width_, row_size = groups * width;
    const int64_t block = kNarrowElements / (row_size * V::kLanes) * V::kLanes * width;
    alignas(64) S flat[kNarrowElements], sorted[kNarrowElements];
    for (int64_t first = begin; first < end; first += block) {
      const int64_t outputs = std::min(block, end - first), inputs = outputs * groups;
      const auto for_each_input = [&](auto move) ORTACT_LAMBDA {
        for (int64_t j = 0; j < groups; ++j) {
          for (int64_t column = 0; column < width; ++column) {
            S* in_order = flat + j * width + column;
            for (int64_t i = column; i < outputs; i += width, in_order += row_size) {
              move(*in_order, sorted[j * block + i]);
            }
          }
        }
      };
      for (int64_t i = 0; i < inputs; i += V::kLanes) {
        self.input(first * groups + i, inputs - i).store(flat + i);
      }
      for_each_input([](S in_order, S& by_group) { by_group = in_order; });
      for (int64_t i = 0; i < outputs; i += V::kLanes) {
        self.compete(
            groups, first + i, outputs - i,
            [&](int64_t j) ORTACT_LAMBDA { return V::load(sorted + j * block + i, outputs - i); },
            [&](int64_t j, V part) ORTACT_LAMBDA { part.store(sorted + j * block + i); });
      }
      if (!self.dy_) continue;
      for_each_input([](S& in_order, S by_group) { in_order = by_group; });
      for (int64_t i = 0; i < inputs; i += V::kLanes) {
        V::load(flat + i).store(self.y_ + first * groups + i, inputs - i);
      }
    }
  }

  const T *x_, *dy_;
  T* y_;
  ChannelBias<T> bias_;
  int64_t groups_, width_;
};

inline void maxout(const MaxoutJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    const Maxout<decltype(element)> kernel(job);
    for_ranges(workers, job.shape.size() / job.groups, job.groups, kernel.granule(),
               [&](int64_t begin, int64_t end) { kernel.run(begin, end); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
