// Maxout and its gradient.
#pragma once

#include "cpu/bias.h"
#include "cpu/contest.h"
#include "cpu/tasks.h"

namespace ortact::cpu::ORTACT_ISA {

// Adds the bias to blocks of X in the cache, and holds their contests.
template <class T>
class BiasMaxout {
  using S = Arithmetic<T>;

 public:
  // How many elements `room` must hold.
  static int64_t room_size(const MaxoutJob& job) { return std::max(kBlock, job.groups); }

  BiasMaxout(const MaxoutJob& job, S* room) : job_(job), bias_(job), room_(room) {}

  // `y` is where output `begin` goes, or the whole gradient.
  void run(int64_t begin, int64_t end, T* y) {
    const T *x = static_cast<const T*>(job_.x), *dy = static_cast<const T*>(job_.dy);
    const int64_t groups = job_.groups, width = job_.width(), row_size = groups * width;
    const auto unchanged = [](auto v) ORTACT_LAMBDA { return v; };
    for (int64_t i = begin, count; i < end; i += count) {
      const int64_t column = i % width, input = (i - column) * groups + column;
      const int64_t rows = column ? 0 : std::min(kBlock / row_size, (end - i) / width);
      count = rows ? rows * width
                   : std::min({width - column, end - i, std::max(kBlock / groups, int64_t{1})});
      if (rows) bias_.add(x, input, count * groups, room_, unchanged);
      for (int64_t j = 0; !rows && j < groups; ++j)
        bias_.add(x, input + j * width, count, room_ + j * count, unchanged);
      Contest<S, T>{room_,  dy ? dy + i : dy,     y + (dy ? input : i - begin),
                    groups, rows ? width : count, width}
          .run(0, count);
    }
  }

 private:
  static constexpr int64_t kBlock = 2 * BiasTape<T>::kSpan;

  const MaxoutJob& job_;
  BiasTape<T> bias_;
  S* room_;
};

inline void maxout(const MaxoutJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    using S = Arithmetic<T>;
    T* y = static_cast<T*>(job.y);
    const Contest<T, T> whole{static_cast<const T*>(job.x), static_cast<const T*>(job.dy), y,
                              job.groups, job.width()};
    for_ranges(workers, job.shape.size() / job.groups, job.groups, whole.granule(),
               [&](int64_t begin, int64_t end) {
                 if (!job.bias) return whole.run(begin, end);
                 void* room = scratch(BiasMaxout<T>::room_size(job) * sizeof(S));
                 BiasMaxout<T>(job, static_cast<S*>(room)).run(begin, end, job.dy ? y : y + begin);
               });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
