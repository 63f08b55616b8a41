// Bias, Maxout and a MaxPool without overlaps. Such a pool is a Maxout over the rows and another
// over the columns, so the three run in turn on bands that stay in the cache.
#pragma once

#include "cpu/maxout.h"

namespace ortact::cpu::ORTACT_ISA {

inline void maxout_pool(const MaxoutPoolJob& job, const Workers& workers) {
  with_element_type(job.type, [&](auto element) {
    using T = decltype(element);
    using S = Arithmetic<T>;
    const Image& image = job.image;
    const int64_t size = job.size, line = image.columns * image.inner;
    const int64_t rows = image.rows / size, columns = image.columns / size;
    const int64_t band = std::clamp<int64_t>(4096 / (size * line), 1, rows),
                  bands = ceil_div(rows, band);
    const auto reduce = [&](const T* from, int64_t count, int64_t width, T* to) {
      Contest<T, T>{from, nullptr, to, size, width}.run(0, count * width);
    };
    for_ranges(workers, image.outer * bands, band * size * line * job.groups, 1,
               [&](int64_t begin, int64_t end) {
                 const int64_t block = BiasMaxout<T>::room_size(job);
                 S* const room = static_cast<S*>(
                     scratch(block * sizeof(S) + band * (size + 1) * line * sizeof(T)));
                 T* const tall = reinterpret_cast<T*>(room + block);
                 T* const wide = tall + band * size * line;
                 BiasMaxout<T> maxout(job, room);
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t plane = task / bands, row = task % bands * band,
                                 count = std::min(band, rows - row);
                   const int64_t first = (plane * image.rows + row * size) * line;
                   maxout.run(first, first + count * size * line, tall);
                   reduce(tall, count, line, wide);
                   T* y = static_cast<T*>(job.y) + (plane * rows + row) * columns * image.inner;
                   const int64_t together = image.columns % size == 0 ? count : 1;
                   for (int64_t i = 0; i < count; i += together) {
                     reduce(wide + i * line, together * columns, image.inner,
                            y + i * columns * image.inner);
                   }
                 }
               });
  });
}

}  // namespace ortact::cpu::ORTACT_ISA
