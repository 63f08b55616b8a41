// Bias, Maxout and a MaxPool without overlaps. Such a pool is a maximum over the rows and another
// over the columns, so the three run in turn on bands that stay in the cache.
#pragma once

#include "cpu/maxout.h"

namespace ortact::cpu::ORTACT_ISA {

template <class T>
class MaxoutPool {
  using V = Vec<Arithmetic<T>>;

 public:
  MaxoutPool(const MaxoutPoolJob& job, const Contest<T>& maxout)
      : maxout_(maxout),
        image_(job.image),
        size_(job.size),
        rows_(image_.rows / size_),
        line_(image_.columns * image_.inner),
        y_line_(image_.columns / size_ * image_.inner),
        band_(std::clamp<int64_t>(kBandElements / (size_ * line_), 1, lines())) {}

  // The result's rows, counted through all planes, and the elements of X behind each.
  int64_t lines() const { return image_.outer * rows_; }
  int64_t line_elements() const { return size_ * line_ * maxout_.groups; }

  HWY_NOINLINE void run(int64_t begin, int64_t end, T* y) const {
    const int64_t size = size_, line = line_, kept = size * y_line_;
    const int64_t spare = image_.rows % size * line;  // at the bottom of each plane
    const int64_t tall_size = band_ * size * line + ceil_div(band_, rows_) * spare + V::kLanes;
    T* const tall = static_cast<T*>(scratch((tall_size + band_ * kept + V::kLanes) * sizeof(T)));
    T* const wide = tall + tall_size;
    const auto start = [&](int64_t i) { return i * size * line + i / rows_ * spare; };
    for (int64_t first = begin; first < end; first += band_) {
      const int64_t count = std::min(band_, end - first);
      maxout_.run(start(first), start(first + count - 1) + size * line, tall);
      const T* from = tall;
      for (int64_t i = 0, row = first % rows_; i < count; ++i, from += size * line) {
        // Whole vectors are stored, and the next line overwrites the surplus.
        for (int64_t at = 0; at < kept; at += V::kLanes) {
          const auto candidate = [&](int64_t j)
                                     ORTACT_LAMBDA { return V::load(from + j * line + at); };
          maximum(size, candidate).store(wide + i * kept + at);
        }
        if (++row == rows_) row = 0, from += spare;
      }
      Contest<T>{wide, nullptr, count * y_line_ / image_.inner, size, image_.inner}.run(
          0, count * y_line_, y + first * y_line_);
    }
  }

 private:
  static constexpr int64_t kBandElements = 8192 / sizeof(T);

  Contest<T> maxout_;
  Image image_;
  int64_t size_, rows_, line_, y_line_, band_;
};

inline void maxout_pool(const MaxoutPoolJob& job, const Workers& workers) {
  with_contest(job, [&](const auto& contest, auto* y) {
    const MaxoutPool pool(job, contest);
    for_ranges(workers, pool.lines(), pool.line_elements(), 1,
               [&](int64_t begin, int64_t end) { pool.run(begin, end, y); });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
