// The sums over LRN's windows, in a tile's image.
#pragma once

#include "cpu/lrn_tiling.h"
#include "cpu/vec.h"

namespace ortact::cpu::ORTACT_ISA {

// How a window is summed: row by row, the same with masks in a packed tile, or from shared blocks.
enum class Summing { kRows, kPacked, kBlocks };

// The terms are the image's elements or their squares, and the sums are vectors of type W.
template <class S, class W, Summing kWay, bool kSquares>
class WindowSums {
 public:
  // `blocks` is room for a second image, of W's elements.
  WindowSums(const LrnTiling& tiling, const S* image, void* blocks, int64_t above, int64_t below)
      : image_(image),
        blocks_(static_cast<typename W::Scalar*>(blocks)),
        pitch_(tiling.pitch()),
        block_(tiling.block_rows() * pitch_),
        above_(above * pitch_),
        below_(below * pitch_),
        sample_(tiling.sample_elements()) {}

  // Comes before the sums of the windows around the image's elements [first, second).
  ORTACT_INLINE void prepare(std::pair<int64_t, int64_t> centres) const {
    if constexpr (kWay == Summing::kBlocks)
      sum_blocks(*this, centres.first - above_, centres.second + below_ - block_ + pitch_);
  }

  // In a packed tile, `offsets` are those of the lanes within their samples. Two totals halve the
  // chain of additions, and its rounding error.
  ORTACT_INLINE W around(int64_t centre, W offsets) const {
    if constexpr (kWay == Summing::kBlocks) {
      const int64_t end = centre + below_ + pitch_;
      W whole = 0, rest = 0;
      int64_t i = centre - above_;
      for (; i + block_ <= end; i += block_) whole = whole + W::load(blocks_ + i);
      for (; i != end; i += pitch_) rest = add(image_ + i, rest);
      return whole + rest;
    }
    constexpr bool kPacked = kWay == Summing::kPacked;
    const S* middle = image_ + centre;
    const W step = pitch_, own = W::load(middle);
    W upper = kSquares ? own * own : own, least_offset = 0;
    for (const S* row = middle; row != middle - above_;) {
      const W total = add(row -= pitch_, upper);
      upper =
          kPacked ? select(offsets >= (least_offset = least_offset + step), total, upper) : total;
    }
    W lower = 0, end_offset = sample_;
    for (const S* row = middle; row != middle + below_;) {
      const W total = add(row += pitch_, lower);
      lower = kPacked ? select(offsets < (end_offset = end_offset - step), total, lower) : total;
    }
    return upper + lower;
  }

 private:
  static ORTACT_INLINE W add(const S* from, W total) {
    const W v = W::load(from);
    return kSquares ? mul_add(v, v, total) : v + total;
  }

  // Sums the block that begins at each element of [begin, end). A copy stays in registers.
  static HWY_NOINLINE void sum_blocks(const WindowSums self, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += W::kLanes) {
      W total = 0;
      for (int64_t row = i; row != i + self.block_; row += self.pitch_)
        total = add(self.image_ + row, total);
      total.store(self.blocks_ + i);
    }
  }

  const S* image_;
  typename W::Scalar* blocks_;
  int64_t pitch_, block_, above_, below_, sample_;  // in elements
};

}  // namespace ortact::cpu::ORTACT_ISA
