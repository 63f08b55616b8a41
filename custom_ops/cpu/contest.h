// The maximum over the middle axis of [rows, groups, width], and its gradient.
#pragma once

#include <algorithm>

#include "cpu/vec.h"
#include "math/maximum.h"

namespace ortact::cpu::ORTACT_ISA {

// Outputs [begin, end) of a Maxout without bias. X's elements have type In, and the result's T.
template <class In, class T>
struct Contest {
  using S = Arithmetic<T>;
  using V = Vec<S>;

  const In* x;
  const T* dy;
  T* y;
  int64_t groups, width;
  int64_t y_step = width;  // between rivals in the gradient; more where x is a part of one row

  // `begin` is a multiple of granule().
  void run(int64_t begin, int64_t end) const {
    if (y_step == 1) {
      if (groups == 2) return neighbours<2>(begin, end);
      if (groups == 4) return neighbours<4>(begin, end);
      if (groups == 8) return neighbours<8>(begin, end);
      if (groups == 16) return neighbours<16>(begin, end);
    }
    if (is_narrow()) return narrow_rows(begin, end);
    groups == 2 ? wide_rows<2>(begin, end) : wide_rows<0>(begin, end);
  }

  int64_t granule() const { return is_narrow() ? width * V::kLanes : V::kLanes; }

 private:
  static constexpr int kNarrowElements = 4096;  // of X, widened at one time
  static constexpr int64_t kAhead = 4096 / sizeof(In);

  bool is_narrow() const {
    return y_step * 4 <= V::kLanes && groups * y_step * V::kLanes <= kNarrowElements;
  }

  // One vector of outputs. emit(j, part) stores a candidate's gradient.
  template <class Candidate, class Emit>
  ORTACT_INLINE void compete(int64_t rivals, int64_t output, int64_t count, Candidate candidate,
                             Emit emit) const {
    V best = candidate(0), winner = 0, place = 0;
    if (!dy) {
      for (int64_t j = 1; j < rivals; ++j) best = larger(best, candidate(j));
      return best.store(y + output, count);
    }
    // Places are counted in floating point, exactly up to 2^24.
    for (int64_t j = 1; j < rivals; ++j)
      math::challenge(candidate(j), place = place + 1, best, winner);
    const V upstream = V::load(dy + output, count);
    place = 0;
    for (int64_t j = 0; j < rivals; ++j, place = place + 1)
      emit(j, select(winner == place, upstream, V(0)));
  }

  // Vectors lie along the rows. kGroups is 0 if only known at run time.
  template <int kGroups>
  HWY_NOINLINE void wide_rows(int64_t begin, int64_t end) const {
    const Contest self = *this;  // a local copy stays in registers
    const int64_t rivals = kGroups ? kGroups : groups, row_size = rivals * self.width;
    // The processor's own prefetching needs longer runs than most planes are.
    const int64_t ahead = self.width > 16 * kAhead ? kAhead : ceil_div(kAhead, row_size) * row_size;
    for (int64_t row = begin / self.width; row * self.width < end; ++row) {
      const int64_t row_end = std::min(end, (row + 1) * self.width);
      const int64_t skipped = row * (row_size - self.width);
      for (int64_t i = std::max(begin, row * self.width); i < row_end; i += V::kLanes) {
        const int64_t count = row_end - i;
        V::prefetch((self.dy ? self.dy : self.y) + i, kAhead);
        const auto candidate = [&](int64_t j) ORTACT_LAMBDA {
          const In* from = self.x + i + skipped + j * self.width;
          V::prefetch(from, ahead);
          return V::load(from, count);
        };
        self.compete(rivals, i, count, candidate, [&](int64_t j, V part) ORTACT_LAMBDA {
          T* to = self.y + i + skipped + j * self.y_step;
          V::prefetch(to, ahead);
          part.store(to, count);
        });
      }
    }
  }

  // Rows of width 1, with a power of two of groups: shuffles sort the candidates into vectors.
  template <int kGroups>
  HWY_NOINLINE void neighbours(int64_t begin, int64_t end) const {
    const Contest self = *this;
    for (int64_t i = begin; i < end; i += V::kLanes) {
      const int64_t first = i * kGroups, count = (end - i) * kGroups;
      V v[kGroups];
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j)
        v[j] = V::load(self.x + first + j * V::kLanes, count - j * V::kLanes);
      transpose<kGroups, false>(v);
      self.compete(
          kGroups, i, end - i, [&](int64_t j) ORTACT_LAMBDA { return v[j]; },
          [&](int64_t j, V part) ORTACT_LAMBDA { v[j] = part; });
      if (!self.dy) continue;
      transpose<kGroups, true>(v);
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j)
        v[j].store(self.y + first + j * V::kLanes, count - j * V::kLanes);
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
    const Contest self = *this;
    const int64_t rivals = groups, columns = width, row_size = rivals * columns;
    const int64_t block = kNarrowElements / (row_size * V::kLanes) * V::kLanes * columns;
    alignas(64) S flat[kNarrowElements], sorted[kNarrowElements];
    for (int64_t first = begin; first < end; first += block) {
      const int64_t outputs = std::min(block, end - first), inputs = outputs * rivals;
      const auto for_each_input = [&](auto move) ORTACT_LAMBDA {
        for (int64_t j = 0; j < rivals; ++j) {
          for (int64_t column = 0; column < columns; ++column) {
            S* in_order = flat + j * columns + column;
            for (int64_t i = column; i < outputs; i += columns, in_order += row_size) {
              move(*in_order, sorted[j * block + i]);
            }
          }
        }
      };
      for (int64_t i = 0; i < inputs; i += V::kLanes) {
        V::prefetch(self.x + first * rivals + i, block * rivals);
        V::load(self.x + first * rivals + i, inputs - i).store(flat + i);
      }
      for_each_input([](S in_order, S& by_group) { by_group = in_order; });
      for (int64_t i = 0; i < outputs; i += V::kLanes) {
        self.compete(
            rivals, first + i, outputs - i,
            [&](int64_t j) ORTACT_LAMBDA { return V::load(sorted + j * block + i, outputs - i); },
            [&](int64_t j, V part) ORTACT_LAMBDA { part.store(sorted + j * block + i); });
      }
      if (!self.dy) continue;
      for_each_input([](S& in_order, S by_group) { in_order = by_group; });
      for (int64_t i = 0; i < inputs; i += V::kLanes) {
        V::load(flat + i).store(self.y + first * rivals + i, inputs - i);
      }
    }
  }
};

}  // namespace ortact::cpu::ORTACT_ISA
