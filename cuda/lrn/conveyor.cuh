// Carries a block's pixels between global and shared memory, kPackLanes channels at a step. Such a
// step keeps every address's alignment, so each thread works out its share of the copy only once.
#pragma once

#include "cuda/tile.cuh"

namespace ortact::cuda {

// A block has some columns of one sample, or all columns of some samples. What a step moves is
// then a few contiguous pieces, the rows of a tile: one for each channel, or one for each sample.
template <class T>
struct ConveyorPlan {
  static constexpr int kLanes = kPackLanes<T>;

  ConveyorPlan(const Shape& shape, int most_threads)
      : plane(int(shape.inner)),
        sample_size(int(shape.channels * shape.inner)),
        columns(plane, plane < most_threads ? plane : most_threads - kLanes),
        samples(columns.whole_rows() ? int(even_part(shape.outer, most_threads / (plane + 1))) : 1),
        pieces(columns.whole_rows() ? samples : kLanes),

        piece_pitch(columns.whole_rows() ? padded_pitch<T>(kLanes * plane, sample_size)
                                         : columns.pitch),
        piece_packs(columns.whole_rows() ? plane + 1 : columns.packs_per_row.value()),
        step_elements(int(ceil_div(pieces * piece_pitch, kLanes) + 1) * kLanes) {}

  int threads() const { return whole_warps(pieces * std::max(piece_packs.value(), 2 * kLanes)); }

  int plane, sample_size;
  TileColumns<T> columns;
  int samples, pieces, piece_pitch;
  math::SmallDivisor piece_packs;
  int step_elements;
};

struct Pixels {
  int64_t sample;
  int samples, column, columns;
};

// T is const for a tensor that is read. Channels that do not exist are left out.
template <class T>
class Conveyor {
  using Element = std::remove_const_t<T>;
  static constexpr int kLanes = kPackLanes<T>;
  static constexpr bool kReads = std::is_const_v<T>;

 public:
  ORTACT_MATH Conveyor(const ConveyorPlan<Element>& plan, const Pixels& pixels, T* tensor,
                       int channel)
      : plan_(plan) {
    const bool whole = plan.columns.whole_rows();
    const int position = channel * plan.plane + pixels.column;
    const int length = whole ? kLanes * plan.plane : pixels.columns;
    start_ = misalignment(tensor + pixels.sample * plan.sample_size + position);
    const auto place = [&](int piece, int at, bool wanted) {
      wanted &= piece < (whole ? pixels.samples : kLanes);
      const int offset = at + (whole ? 0 : piece * plan.plane);
      T* sample = tensor + (pixels.sample + (whole ? piece : 0)) * plan.sample_size;
      return Place{sample, start_ + piece * plan.piece_pitch + at,
                   wanted ? position + offset : INT32_MIN};
    };
    const auto piece_misalignment = [&](int piece) {
      return (start_ + piece * plan.piece_pitch) & (kLanes - 1);
    };

    const int piece = plan.piece_packs.quotient(threadIdx.x);
    const int at =
        (threadIdx.x - piece * plan.piece_packs.value()) * kLanes - piece_misalignment(piece);
    pack_ = place(piece, at, kReads ? at < length : at >= 0 && at + kLanes <= length);
    if constexpr (!kReads) {
      const int edge_piece = threadIdx.x / (2 * kLanes);
      const int edge = edge_column<T>(piece_misalignment(edge_piece), length);
      edge_ = place(edge_piece, edge, edge >= 0);
    }
  }

  // Where the first piece begins in a step's buffer.
  ORTACT_MATH int start() const { return start_; }

  // Moves one step's channels; a read is asynchronous.
  ORTACT_MATH void step(Element* buffer) {
    T* global = pack_.sample + pack_.position;
    Element* shared = buffer + pack_.shared;
    if (unsigned(pack_.position) <= unsigned(plan_.sample_size - kLanes)) {
      move_pack(global, shared);
    } else if (unsigned(pack_.position + kLanes) < unsigned(plan_.sample_size + kLanes)) {
      ORTACT_ROLLED
      for (int k = 0; k < kLanes; ++k) {
        if (exists(pack_.position + k)) move_element(global + k, shared + k);
      }
    }
    advance(pack_);
    if constexpr (!kReads) {
      if (exists(edge_.position))
        move_element(edge_.sample + edge_.position, buffer + edge_.shared);
      advance(edge_);
    }
  }

 private:
  struct Place {
    T* sample;
    int shared, position;  // within the buffer, and within the sample
  };

  ORTACT_MATH bool exists(int position) const {
    return unsigned(position) < unsigned(plan_.sample_size);
  }

  ORTACT_MATH void advance(Place& place) const { place.position += kLanes * plan_.plane; }

  const ConveyorPlan<Element>& plan_;
  Place pack_, edge_;
  int start_;
};

}  // namespace ortact::cuda
