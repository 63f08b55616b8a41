// Neighbouring elements that one thread moves in one instruction.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/real.cuh"
#include "math/job.h"

namespace ortact::cuda {

inline constexpr int kPackBytes = 16;

template <class T>
inline constexpr int kPackLanes = kPackBytes / sizeof(T);

// How many elements `pointer` lies past the start of a pack.
template <class T>
ORTACT_INLINE int misalignment(const T* pointer) {
  return int(reinterpret_cast<uintptr_t>(pointer) % kPackBytes / sizeof(T));
}

inline bool tensors_are_aligned(const Tensors& job) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  return (address(job.x) | address(job.dy) | address(job.bias) | address(job.y)) % kPackBytes == 0;
}

template <class T, int kCount = kPackLanes<T>>
class Pack {
  // Whole words, or the compiler would give each half a register of its own.
  using Word = std::conditional_t<kCount == 1 || sizeof(T) != 2, T, uint32_t>;
  static constexpr bool kPaired = sizeof(Word) != sizeof(T);
  static constexpr int kWords = kPaired ? kCount / 2 : kCount;
  static constexpr int kBytes = kCount * sizeof(T);
  using Bits = std::conditional_t<kBytes <= 4, std::conditional_t<kBytes == 2, uint16_t, uint32_t>,
                                  std::conditional_t<kBytes == 8, uint2, uint4>>;

 public:
  static constexpr int kLanes = kCount;

  static ORTACT_MATH Pack load_aligned(const T* from) {
    return bit_cast<Pack>(*reinterpret_cast<const Bits*>(from));
  }

  // For memory that the kernel does not write, so that the load may overtake earlier stores.
  static ORTACT_MATH Pack load_constant(const T* from) {
    return bit_cast<Pack>(__ldg(reinterpret_cast<const Bits*>(from)));
  }

  ORTACT_MATH void store_aligned(T* global) const {
    instruction::store(reinterpret_cast<Bits*>(global), bit_cast<Bits>(*this));
  }

  template <class Next>
  static ORTACT_MATH Pack generate(Next next) {
    Pack pack;
    ORTACT_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kPaired) {
        const uint32_t low = bit_cast<uint16_t>(next());
        pack.words_[i] = low | uint32_t(bit_cast<uint16_t>(next())) << 16;
      } else {
        pack.words_[i] = next();
      }
    }
    return pack;
  }

  // Rounds value(0) … value(kLanes − 1).
  template <class Compute>
  static ORTACT_MATH Pack round(Compute value) {
    Pack pack;
    ORTACT_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (!kPaired) {
        pack.words_[i] = T(value(i).v);
      } else if constexpr (std::is_same_v<T, __half>) {
        pack.words_[i] = bit_cast<Word>(__floats2half2_rn(value(2 * i).v, value(2 * i + 1).v));
      } else {
        pack.words_[i] = bit_cast<Word>(__floats2bfloat162_rn(value(2 * i).v, value(2 * i + 1).v));
      }
    }
    return pack;
  }

  ORTACT_MATH Value<T> operator[](int lane) const {
    if constexpr (!kPaired) {
      return widen(words_[lane]);
    } else if constexpr (std::is_same_v<T, __half>) {
      const __half2 pair = bit_cast<__half2>(words_[lane / 2]);
      return lane % 2 ? __high2float(pair) : __low2float(pair);
    } else {
      return bit_cast<float>(lane % 2 ? words_[lane / 2] & 0xffff0000 : words_[lane / 2] << 16);
    }
  }

 private:
  template <class To, class From>
  static ORTACT_MATH To bit_cast(From from) {
    To to;
    memcpy(static_cast<void*>(&to), &from, sizeof(To));
    return to;
  }

  alignas(sizeof(T) * kCount) Word words_[kWords];
};

}  // namespace ortact::cuda
