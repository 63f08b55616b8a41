// Between the stored elements and one register of type S.
#pragma once

#include <hwy/highway.h>

#include <type_traits>

#include "math/value.h"

namespace ortact::cpu::ORTACT_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr bool kIsAvx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
inline constexpr bool kHasFloat16 = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

template <class S>
struct Conversion {
  using Tag = hn::ScalableTag<S>;
  using Part = hn::Vec<Tag>;
  using Bits = hn::RebindToSigned<Tag>;
  using Words = hn::RebindToUnsigned<Tag>;
  using Halves = hn::ScalableTag<uint16_t>;

  static ORTACT_INLINE size_t not_negative(int64_t count) { return size_t(count > 0 ? count : 0); }

  // The result is in the high halves. NaN needs no care: one that stems from bfloat16 has no low
  // bits to carry.
  static ORTACT_INLINE hn::Vec<Words> round_to_bfloat16(Part part) {
    const auto bits = hn::BitCast(Words(), part);
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
    return hn::Add(hn::Add(bits, hn::Set(Words(), 0x7fff)), is_odd);
  }

  template <class Stored>
  static ORTACT_INLINE Part widen(Stored stored) {
    if constexpr (std::is_same_v<Stored, Part>) {
      return stored;
    } else if constexpr (kHasFloat16 || !std::is_same_v<hn::TFromV<Stored>, hwy::float16_t>) {
      return hn::PromoteTo(Tag(), stored);
    } else {
      // Highway's emulation is slower, and takes infinity and NaN for numbers.
      const auto halves = hn::BitCast(hn::Rebind<uint16_t, Tag>(), stored);
      const Part high = hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
      const auto fields = hn::ShiftRight<3>(hn::BitCast(Words(), hn::Abs(high)));
      const Part normal = hn::BitCast(Tag(), hn::Add(fields, hn::Set(Words(), (127 - 15) << 23)));
      // Without the leading one. This is the smaller of the two only for denormals.
      const Part denormal = hn::Sub(hn::Add(normal, normal), hn::Set(Tag(), 0x1p-14f));
      const Part special =
          hn::IfThenElseZero(hn::Ge(normal, hn::Set(Tag(), 65536)), hn::Inf(Tag()));
      return hn::CopySignToAbs(hn::Or(hn::Min(normal, denormal), special), high);
    }
  }

  template <class T>
  static ORTACT_INLINE auto narrow(Part part) {
    if constexpr (std::is_same_v<T, S>) {
      return part;
    } else if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
      if constexpr (kIsAvx512) {
        const hn::Rebind<uint16_t, Tag> stored;
        const auto halves = hn::BitCast(Halves(), round_to_bfloat16(part));
        return hn::BitCast(hn::Rebind<T, Tag>(),
                           hn::LowerHalf(stored, hn::ConcatOdd(Halves(), halves, halves)));
      } else {
        const auto high = hn::ShiftRight<16>(hn::BitCast(Bits(), round_to_bfloat16(part)));
        return hn::BitCast(hn::Rebind<T, Tag>(), hn::DemoteTo(hn::Rebind<int16_t, Tag>(), high));
      }
    } else {
      return hn::DemoteTo(hn::Rebind<T, Tag>(), part);
    }
  }

  // Partial moves go by the elements' bits, since Highway lacks some of them for half types.
  template <class T>
  using RawTag = hn::Rebind<hwy::MakeUnsigned<T>, Tag>;

  template <class T>
  static ORTACT_INLINE Part load_part(const T* from, int64_t count) {
    const auto* raw = reinterpret_cast<const hwy::MakeUnsigned<T>*>(from);
    const auto bits = hn::LoadN(RawTag<T>(), raw, not_negative(count));
    return widen(hn::BitCast(hn::Rebind<T, Tag>(), bits));
  }

  template <class T>
  static ORTACT_INLINE void store_part(Part part, T* to, int64_t count) {
    hn::StoreN(hn::BitCast(RawTag<T>(), narrow<T>(part)), RawTag<T>(),
               reinterpret_cast<hwy::MakeUnsigned<T>*>(to), not_negative(count));
  }
};

}  // namespace ortact::cpu::ORTACT_ISA
