// The maximum over the middle axis of [rows, groups, width], and its gradient.
#pragma once

#include <algorithm>

#include "cpu/bias.h"
#include "cpu/rivals.h"
#include "cpu/transpose.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
struct Contest {
  using S = Arithmetic<T>;
  using V = Vec<S>;
  using Pair = Vec<S, 2>;

  const T *x, *dy;
  int64_t rows, groups, width;
  const BiasTable<T>* table = nullptr;  // for Pair::kLanes
  int64_t bias_step = 0;                // between rivals

  // Outputs [begin, end). `y` is where the first goes, or the whole gradient.
  void run(int64_t begin, int64_t end, T* y) const {
    const auto choose = [&](auto has_bias) {
      dy ? run<has_bias, true>(begin, end, y) : run<has_bias, false>(begin, end, y);
    };
    table ? choose(std::true_type{}) : choose(std::false_type{});
  }

  // Ranges are quickest if they are multiples of this.
  int64_t granule() const { return width <= V::kLanes ? width * V::kLanes : Pair::kLanes; }

 private:
  static constexpr int64_t kBlock = 8192 / sizeof(S);  // elements of X that are transposed at once
  static constexpr int64_t kAhead = 4096 / sizeof(T);

  bool is_narrow() const { return width * 2 <= V::kLanes && groups * width * V::kLanes <= kBlock; }

  template <bool kBias, bool kGradient>
  void run(int64_t begin, int64_t end, T* y) const {
    if (width == 1 && groups == 2) return neighbours<2, kBias, kGradient>(begin, end, y);
    if (width == 1 && groups == 4) return neighbours<4, kBias, kGradient>(begin, end, y);
    if (width == 1 && groups == 8) return neighbours<8, kBias, kGradient>(begin, end, y);
    if (width == 1 && groups == 16) return neighbours<16, kBias, kGradient>(begin, end, y);
    if (is_narrow() && begin % width == 0 && end % width == 0) return narrow_rows(begin, end, y);
    if (width <= V::kLanes) return wide_rows<V, 0, kBias, kGradient>(begin, end, y);
    groups == 2 ? wide_rows<Pair, 2, kBias, kGradient>(begin, end, y)
                : wide_rows<Pair, 0, kBias, kGradient>(begin, end, y);
  }

  // Vectors lie along the rows. kGroups is 0 if only known at run time.
  template <class W, int kGroups, bool kBias, bool kGradient>
  HWY_NOINLINE void wide_rows(int64_t begin, int64_t end, T* y) const {
    const Contest self = *this;  // a local copy stays in registers
    const int64_t rivals = kGroups ? kGroups : groups, row_size = rivals * self.width;
    const int64_t outputs = self.rows * self.width;
    // The processor's own prefetching needs longer runs than most planes are.
    const int64_t ahead = self.width > 2 * kAhead ? kAhead : ceil_div(kAhead, row_size) * row_size;
    int64_t row_end = begin / self.width * self.width + self.width;
    int64_t skipped = begin / self.width * (row_size - self.width);
    BiasCursor<T> bias = self.bias_at(begin + skipped);
    for (int64_t first = begin; first < end; skipped += row_size - self.width) {
      const int64_t last = std::min(row_end, end);
      for (int64_t i = first; i < last; i += W::kLanes) {
        // Whole vectors are the quicker, so loads and Y's stores run on into the next rows.
        const int64_t readable = outputs - i;
        const int64_t count = std::min<int64_t>(last - i, W::kLanes);
        const BiasCursor<T> biases = bias;
        if (kBias) bias.template take<W>(count);
        const auto candidate = [&](int64_t j) ORTACT_LAMBDA {
          const T* from = self.x + i + skipped + j * self.width;
          W::prefetch(from, ahead);
          const W v = W::load_unordered(from, readable);
          return kBias ? v + (biases + j * self.bias_step).template take<W, true>(count) : v;
        };
        if (!kGradient) {
          W::prefetch(y + (i - begin), kAhead);
          maximum(rivals, candidate).store_unordered(y + (i - begin), end - i);
          continue;
        }
        W::prefetch(self.dy + i, kAhead);
        maximum_gradient(rivals, W::load_unordered(self.dy + i, readable), candidate,
                         [&](int64_t j, W share) ORTACT_LAMBDA {
                           T* to = y + i + skipped + j * self.width;
                           W::prefetch(to, ahead);
                           share.store_unordered(to, last - i);
                         });
      }
      first = std::exchange(row_end, row_end + self.width);
      if (kBias) bias.skip((rivals - 1) * self.bias_step);
    }
  }

  // Rows of width 1, with a power of two of groups: shuffles sort the candidates into vectors.
  template <int kGroups, bool kBias, bool kGradient>
  HWY_NOINLINE void neighbours(int64_t begin, int64_t end, T* y) const {
    constexpr bool kComesSorted = kGroups == 2 && Pair::template kSplitsPairs<T>;
    constexpr std::integral_constant<int, kGroups> rivals;
    const Contest self = *this;
    BiasCursor<T> bias = self.bias_at(begin * kGroups);
    for (int64_t i = begin; i < end; i += V::kLanes) {
      const int64_t first = i * kGroups, count = (end - i) * kGroups;
      V v[kGroups];
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; j += 2) {
        Pair::prefetch(self.x + first + j * V::kLanes, kAhead);
        const Pair pair =
            self.load_pair<kComesSorted>(first + j * V::kLanes, count - j * V::kLanes, kBias, bias);
        v[j] = pair.part(0), v[j + 1] = pair.part(1);
      }
      if (!kComesSorted)
        shuffle<kGroups, 1, true>(v, [](V& a, V& b) ORTACT_LAMBDA { V::deinterleave(a, b); });
      const auto candidate = [&](int64_t j) ORTACT_LAMBDA { return v[j]; };
      if (!kGradient) {
        maximum(rivals, candidate).store(y + (i - begin), end - i);
        continue;
      }
      maximum_gradient(rivals, V::load(self.dy + i, end - i), candidate,
                       [&](int64_t j, V share) ORTACT_LAMBDA { v[j] = share; });
      if constexpr (kComesSorted) {
        Pair::join(v[0], v[1]).store_unordered(y + first, count);
        continue;
      }
      shuffle<kGroups>(v, [](V& a, V& b) ORTACT_LAMBDA { V::interleave(a, b); });
      ORTACT_UNROLL
      for (int j = 0; j < kGroups; ++j)
        v[j].store(y + first + j * V::kLanes, count - j * V::kLanes);
    }
  }

  // Other rows that would leave most of a vector empty. Each lane takes a few rows of a block.
  HWY_NOINLINE void narrow_rows(int64_t begin, int64_t end, T* y) const {
    const Contest self = *this;
    const int64_t rivals = groups, step = width * V::kLanes;
    const int64_t most_rows = kBlock / (rivals * step);
    constexpr int64_t kRoom = kBlock + V::kLanes * V::kLanes + Pair::kLanes;
    alignas(64) S biased[kRoom], inputs[kRoom], outputs[kRoom];
    for (int64_t first = begin; first < end; first += most_rows * step) {
      const int64_t count = std::min(most_rows * step, end - first);
      const int64_t length = ceil_div(count, step) * self.width;  // of a lane's outputs
      if (self.table) {
        BiasCursor<T> bias = self.bias_at(first * rivals);
        for (int64_t i = 0; i < count * rivals; i += Pair::kLanes) {
          Pair::prefetch(self.x + first * rivals + i, count * rivals);
          self.load_pair<false>(first * rivals + i, count * rivals - i, true, bias)
              .store(biased + i);
        }
        rows_to_lanes(biased, count * rivals, length * rivals, inputs, 0);
      } else {
        rows_to_lanes(self.x + first * rivals, count * rivals, length * rivals, inputs,
                      count * rivals);
      }
      if (self.dy) rows_to_lanes(self.dy + first, count, length, outputs, count);
      for (int64_t row = 0; row < length * V::kLanes; row += step) {
        for (int64_t i = row; i < row + step; i += V::kLanes) {
          S* const rival = inputs + row * (rivals - 1) + i;
          const auto candidate = [&](int64_t j) ORTACT_LAMBDA { return V::load(rival + j * step); };
          const auto emit = [&](int64_t j, V share)
                                ORTACT_LAMBDA { share.store(rival + j * step); };
          self.dy ? maximum_gradient(rivals, V::load(outputs + i), candidate, emit)
                  : maximum(rivals, candidate).store(outputs + i);
        }
      }
      self.dy ? lanes_to_rows(inputs, length * rivals, y + first * rivals, count * rivals)
              : lanes_to_rows(outputs, length, y + (first - begin), count);
    }
  }

  BiasCursor<T> bias_at(int64_t index) const { return table ? table->at(index) : BiasCursor<T>{}; }

  template <bool kUnordered>
  ORTACT_INLINE Pair load_pair(int64_t index, int64_t count, bool has_bias,
                               BiasCursor<T>& bias) const {
    Pair pair = kUnordered ? Pair::load_unordered(x + index, count) : Pair::load(x + index, count);
    if (has_bias) pair = pair + bias.template take<Pair, kUnordered>();
    return pair;
  }
};

}  // namespace ortact::cpu::ORTACT_ISA
