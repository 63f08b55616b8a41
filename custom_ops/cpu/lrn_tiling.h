// Cuts a tensor into tiles that fit in the cache. In a tile's image a channel's neighbours lie a
// fixed distance away, so one flat loop serves every layout and window.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "math/job.h"

namespace ortact::cpu::ORTACT_ISA {

// Some columns of some channels of one sample, or several whole samples.
struct LrnTile {
  int64_t sample, samples, channel, channels, column, columns;
};

class LrnTiling {
 public:
  LrnTiling(const LrnJob& job, int64_t element_bytes, int64_t lanes, int64_t long_window)
      : shape_(job.shape), reach_(job.window.before + job.window.after) {
    const int64_t capacity = kTileBytes / element_bytes;
    const int64_t halo = job.dy ? 2 * reach_ : reach_;
    // Tall enough for the neighbouring tiles' channels to be a small part of the work.
    const int64_t tall = std::min(shape_.channels, 6 * halo + 1);
    const int64_t widest = std::max(capacity / (tall + reach_) / lanes, int64_t{1}) * lanes;
    columns_ = shape_.inner;
    if (columns_ > widest) columns_ = ceil_div(even_part(columns_, widest), lanes) * lanes;
    const int64_t rows = capacity / columns_;
    channels_ = even_part(shape_.channels, std::max(tall, rows - reach_));
    const bool whole = columns_ == shape_.inner && channels_ == shape_.channels;
    const bool is_long = reach_ + 1 >= long_window;
    const int64_t sample = sample_elements();
    packed_ = whole && sample < (is_long ? lanes : 4 * lanes) && sample % lanes != 0;
    block_rows_ = is_long && !packed_ ? int64_t(std::sqrt(reach_ + 1)) : 0;
    sample_rows_ = packed_ ? channels_ : channels_ + reach_;
    samples_ = whole ? std::clamp(rows / sample_rows_, int64_t{1}, shape_.outer) : 1;
    column_tiles_ = ceil_div(shape_.inner, columns_);
    channel_tiles_ = ceil_div(shape_.channels, channels_);
  }

  int64_t count() const {
    return ceil_div(shape_.outer, samples_) * channel_tiles_ * column_tiles_;
  }
  int64_t tile_elements() const { return samples_ * channels_ * columns_; }

  LrnTile tile(int64_t index) const {
    const int64_t column = index % column_tiles_ * columns_;
    const int64_t channel = index / column_tiles_ % channel_tiles_ * channels_;
    const int64_t sample = index / column_tiles_ / channel_tiles_ * samples_;
    return {sample,  std::min(samples_, shape_.outer - sample),
            channel, std::min(channels_, shape_.channels - channel),
            column,  std::min(columns_, shape_.inner - column)};
  }

  int64_t origin(const LrnTile& tile) const {
    return (tile.sample * shape_.channels + tile.channel) * shape_.inner + tile.column;
  }

  // The image has `reach` rows above and below each sample, where zeros stand for the channels that
  // do not exist. Short samples would leave vectors part empty, and are packed without such rows.
  bool is_packed() const { return packed_; }
  int64_t pitch() const { return columns_; }
  int64_t sample_elements() const { return shape_.channels * shape_.inner; }
  int64_t image_elements() const {
    return ((samples_ - 1) * sample_rows_ + channels_ + 2 * reach_) * columns_;
  }

  // Long windows share the sums of blocks of this many rows, and so cost the root of their size.
  // Zero if windows add up their own rows.
  int64_t block_rows() const { return block_rows_; }

  // The part of the image that for_runs covers.
  std::pair<int64_t, int64_t> image_range(const LrnTile& tile, int64_t above, int64_t below) const {
    const int64_t rows = (tile.samples - 1) * sample_rows_ + tile.channels;
    const int64_t up = std::min(above, tile.channel);
    const int64_t down = std::min(below, shape_.channels - tile.channel - tile.channels);
    return {(reach_ - up) * columns_, (reach_ + rows + down) * columns_};
  }

  // Calls body(index in the tensor, index in the image, count) on each contiguous run of the tile,
  // taken with those of the `above` and `below` neighbouring channels that exist.
  template <class Body>
  ORTACT_INLINE void for_runs(const LrnTile& tile, int64_t above, int64_t below, Body body) const {
    const int64_t first = std::max(tile.channel - above, int64_t{0});
    const int64_t rows = std::min(tile.channel + tile.channels + below, shape_.channels) - first;
    const bool contiguous = columns_ == shape_.inner;
    const int64_t runs = packed_ ? 1 : contiguous ? tile.samples : rows;
    const int64_t count =
        contiguous ? (packed_ ? tile.samples : 1) * rows * columns_ : tile.columns;
    const int64_t step = contiguous ? shape_.channels * shape_.inner : shape_.inner;
    const int64_t image_step = contiguous ? sample_rows_ * columns_ : columns_;
    const int64_t index = (tile.sample * shape_.channels + first) * shape_.inner + tile.column;
    const int64_t image = (first - tile.channel + reach_) * columns_;
    for (int64_t run = 0; run < runs; ++run)
      body(index + run * step, image + run * image_step, count);
  }

  // Zeroes the image's rows for channels that do not exist, where an earlier tile may have written.
  template <class S>
  void clear_missing_channels(const LrnTile& tile, S* image) const {
    if (channel_tiles_ == 1) return;
    const int64_t above = std::max(reach_ - tile.channel, int64_t{0});
    const int64_t rows = channels_ + 2 * reach_;
    const int64_t below = std::min(reach_ + shape_.channels - tile.channel, rows);
    std::memset(image, 0, above * columns_ * sizeof(S));
    std::memset(image + below * columns_, 0, (rows - below) * columns_ * sizeof(S));
  }

 private:
  static constexpr int64_t kTileBytes = 32 << 10;

  Shape shape_;
  int64_t reach_, samples_, channels_, columns_, sample_rows_, column_tiles_, channel_tiles_;
  int64_t block_rows_;
  bool packed_;
};

}  // namespace ortact::cpu::ORTACT_ISA
