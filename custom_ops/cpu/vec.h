// The value type of the CPU: see math/value.h. ORTACT_ISA names the instruction set that this
// translation unit is compiled for, and keeps its symbols apart from those of the others.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "cpu/conversion.h"
#include "math/job.h"

#define ORTACT_LAMBDA __attribute__((always_inline))

namespace ortact::cpu::ORTACT_ISA {

// With SSE2, Vec::pick moves one lane at a time.
inline constexpr bool kHasQuickPick = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2;

// The type that stored elements are widened to.
template <class T>
using Arithmetic = std::conditional_t<sizeof(T) == 8, double, float>;

template <class Body>
void with_element_type(ElementType type, Body body) {
  with_type_among<hwy::float16_t, hwy::bfloat16_t>(type, body);
}

// kParts registers that move in step: a polynomial is one long chain of dependent instructions,
// and only several chains side by side keep the processor busy.
template <class S, int kParts = 1, bool kShortResult = false>
class Vec {
  using Tag = hn::ScalableTag<S>;
  using Bits = hn::RebindToSigned<Tag>;
  using Part = hn::Vec<Tag>;
  static constexpr int kPartLanes = HWY_MAX_LANES_D(Tag);
  static constexpr int kMantissaBits = std::numeric_limits<S>::digits - 1;
  static constexpr bool kHasEstimates = kIsAvx512 && sizeof(S) == 4;

  template <class Result, class Make, size_t... kIndex>
  static ORTACT_INLINE Result build(Make make, std::index_sequence<kIndex...>) {
    Result result;
    ((result.parts[kIndex] = make(kIndex)), ...);
    return result;
  }

  template <class Result = Vec, class Make>
  static ORTACT_INLINE Result build(Make make) {
    return build<Result>(make, std::make_index_sequence<kParts>{});
  }

 public:
  using Scalar = S;
  static constexpr int kLanes = kParts * kPartLanes;
  static constexpr int kBlockLanes = std::min<int>(16 / sizeof(S), kPartLanes);
  static constexpr bool kShort = kShortResult;
  static constexpr bool kNativeExp = false;
  static constexpr bool kHasFma = HWY_NATIVE_FMA;
  static constexpr int kEstimateBits = kHasEstimates ? 14 : kMantissaBits + 1;

  Part parts[kParts];

  Vec() = default;

  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  ORTACT_INLINE Vec(Number number)
      : Vec(build([&](int) ORTACT_LAMBDA { return hn::Set(Tag(), S(number)); })) {}

  template <bool kOtherShort>
  explicit ORTACT_INLINE Vec(Vec<S, kParts, kOtherShort> other)
      : Vec(build([&](int i) ORTACT_LAMBDA { return other.parts[i]; })) {}

  // Between float and double, with the same lanes.
  template <int kTwice, std::enable_if_t<kTwice == 2 * kParts, int> = 0>
  explicit ORTACT_INLINE Vec(Vec<double, kTwice> wide)
      : Vec(build([&](int i) ORTACT_LAMBDA {
          const hn::Half<Tag> half;
          return hn::Combine(Tag(), hn::DemoteTo(half, wide.parts[2 * i + 1]),
                             hn::DemoteTo(half, wide.parts[2 * i]));
        })) {}

  template <int kHalf, std::enable_if_t<2 * kHalf == kParts, int> = 0>
  explicit ORTACT_INLINE Vec(Vec<float, kHalf> narrow)
      : Vec(build([&](int i) ORTACT_LAMBDA {
          return i % 2 ? hn::PromoteUpperTo(Tag(), narrow.parts[i / 2])
                       : hn::PromoteLowerTo(Tag(), narrow.parts[i / 2]);
        })) {}

// Defines a function of the parts, for which `i` counts.
#define ORTACT_PARTWISE(Result, signature, ...)                             \
  friend ORTACT_INLINE Result signature {                                   \
    return build<Result>([&](int i) ORTACT_LAMBDA { return __VA_ARGS__; }); \
  }

  struct Mask {
    hn::Mask<Tag> parts[kParts];

    ORTACT_INLINE Mask operator|(const Mask& other) const {
      return build<Mask>([&](int i) ORTACT_LAMBDA { return hn::Or(parts[i], other.parts[i]); });
    }
  };

  ORTACT_PARTWISE(Vec, operator+(Vec a, Vec b), hn::Add(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Vec, operator-(Vec a, Vec b), hn::Sub(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Vec, operator*(Vec a, Vec b), hn::Mul(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Vec, operator/(Vec a, Vec b), hn::Div(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, operator<(Vec a, Vec b), hn::Lt(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, operator>(Vec a, Vec b), hn::Gt(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, operator<=(Vec a, Vec b), hn::Le(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, operator>=(Vec a, Vec b), hn::Ge(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, operator==(Vec a, Vec b), hn::Eq(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Mask, is_nan(Vec a), hn::IsNaN(a.parts[i]))
  ORTACT_PARTWISE(Vec, select(Mask m, Vec a, Vec b),
                  hn::IfThenElse(m.parts[i], a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Vec, mul_add(Vec a, Vec b, Vec c), hn::MulAdd(a.parts[i], b.parts[i], c.parts[i]))
  ORTACT_PARTWISE(Vec, neg_mul_add(Vec a, Vec b, Vec c),
                  hn::NegMulAdd(a.parts[i], b.parts[i], c.parts[i]))
  ORTACT_PARTWISE(Vec, abs(Vec a), hn::Abs(a.parts[i]))
  ORTACT_PARTWISE(Vec, with_sign_of(Vec a, Vec b), hn::CopySign(a.parts[i], b.parts[i]))
  ORTACT_PARTWISE(Vec, low_bits_to_exponent(Vec a),
                  hn::BitCast(Tag(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Bits(), a.parts[i]))))
  ORTACT_PARTWISE(Vec, reciprocal_estimate(Vec a),
                  kHasEstimates ? hn::ApproximateReciprocal(a.parts[i])
                                : hn::Div(hn::Set(Tag(), 1), a.parts[i]))

#if HWY_ARCH_X86
  // These instructions return their second operand if either is NaN.
  ORTACT_PARTWISE(Vec, at_least(Vec v, Vec limit), hn::Max(limit.parts[i], v.parts[i]))
  ORTACT_PARTWISE(Vec, at_most(Vec v, Vec limit), hn::Min(limit.parts[i], v.parts[i]))
  // Twelve bits, or 14 with AVX-512.
  ORTACT_PARTWISE(Vec, rsqrt_estimate(Vec a),
                  sizeof(S) == 4 ? hn::ApproximateReciprocalSqrt(a.parts[i])
                                 : hn::Div(hn::Set(Tag(), 1), hn::Sqrt(a.parts[i])))
#else
  friend ORTACT_INLINE Vec at_least(Vec v, Vec limit) { return select(v < limit, limit, v); }
  friend ORTACT_INLINE Vec at_most(Vec v, Vec limit) { return select(v > limit, limit, v); }
  ORTACT_PARTWISE(Vec, rsqrt_estimate(Vec a), hn::Div(hn::Set(Tag(), 1), hn::Sqrt(a.parts[i])))
#endif
#undef ORTACT_PARTWISE

  friend ORTACT_INLINE Vec max_number(Vec bound, Vec v) { return at_least(bound, v); }
  friend ORTACT_INLINE Vec min_number(Vec bound, Vec v) { return at_most(bound, v); }
  friend ORTACT_INLINE Vec larger(Vec a, Vec b) { return select(is_nan(b), b, at_least(a, b)); }

  friend ORTACT_INLINE void split_octave(Vec v, Vec& mantissa, Vec& exponent) {
    const auto root_half = hn::BitCast(Bits(), hn::Set(Tag(), S(0.7071067811865476)));
    ORTACT_UNROLL
    for (int i = 0; i < kParts; ++i) {
      const auto bits = hn::BitCast(Bits(), v.parts[i]);
      const auto octaves = hn::ShiftRight<kMantissaBits>(hn::Sub(bits, root_half));
      exponent.parts[i] = hn::ConvertTo(Tag(), octaves);
      mantissa.parts[i] = hn::BitCast(Tag(), hn::Sub(bits, hn::ShiftLeft<kMantissaBits>(octaves)));
    }
  }

  ORTACT_INLINE Vec<S, 1, kShort> part(int i) const {
    Vec<S, 1, kShort> result;
    result.parts[0] = parts[i];
    return result;
  }

  static ORTACT_INLINE Vec join(Vec<S, 1, kShort> first, Vec<S, 1, kShort> second) {
    static_assert(kParts == 2);
    return build([&](int i) ORTACT_LAMBDA { return i ? second.parts[0] : first.parts[0]; });
  }

  static ORTACT_INLINE Vec lane_numbers() {
    return build([](int i) ORTACT_LAMBDA { return hn::Iota(Tag(), S(i * kPartLanes)); });
  }

  // This vector, with NaN in the lanes from `count` on.
  ORTACT_INLINE Vec first(int64_t count) const {
    if (HWY_LIKELY(count >= kLanes)) return *this;
    return select(lane_numbers() < count, *this, Vec(NAN));
  }

  ORTACT_INLINE bool has_nan() const {
    static_assert(kParts == 1);
    return !hn::AllFalse(Tag(), hn::IsNaN(parts[0]));
  }

  ORTACT_INLINE S lowest() const {
    Part all = parts[0];
    ORTACT_UNROLL
    for (int i = 1; i < kParts; ++i) all = hn::Min(all, parts[i]);
    return hn::ReduceMin(Tag(), all);
  }

  ORTACT_INLINE S highest() const {
    Part all = parts[0];
    ORTACT_UNROLL
    for (int i = 1; i < kParts; ++i) all = hn::Max(all, parts[i]);
    return hn::ReduceMax(Tag(), all);
  }

  // Splits the sequence (first, second) into its even and its odd elements.
  static ORTACT_INLINE void deinterleave(Vec& first, Vec& second) {
    static_assert(kParts == 1);
    const Part even = hn::ConcatEven(Tag(), second.parts[0], first.parts[0]);
    second.parts[0] = hn::ConcatOdd(Tag(), second.parts[0], first.parts[0]);
    first.parts[0] = even;
  }

  static ORTACT_INLINE void interleave(Vec& even, Vec& odd) {
    static_assert(kParts == 1);
    const Part first = hn::InterleaveWholeLower(Tag(), even.parts[0], odd.parts[0]);
    odd.parts[0] = hn::InterleaveWholeUpper(Tag(), even.parts[0], odd.parts[0]);
    even.parts[0] = first;
  }

  // The same within each block of kBlockLanes, and with such blocks as the elements.
  static ORTACT_INLINE void interleave_in_blocks(Vec& even, Vec& odd) {
    static_assert(kParts == 1);
    const Part first = hn::InterleaveLower(Tag(), even.parts[0], odd.parts[0]);
    odd.parts[0] = hn::InterleaveUpper(Tag(), even.parts[0], odd.parts[0]);
    even.parts[0] = first;
  }

  static ORTACT_INLINE void interleave_blocks(Vec& even, Vec& odd) {
    static_assert(kParts == 1);
    const Part first = hn::InterleaveLowerBlocks(Tag(), even.parts[0], odd.parts[0]);
    odd.parts[0] = hn::InterleaveUpperBlocks(Tag(), even.parts[0], odd.parts[0]);
    even.parts[0] = first;
  }

  // For each lane, a place in the sequence (first, second).
  using Picks = std::array<hn::TFromD<Bits>, kPartLanes>;

  static ORTACT_INLINE Vec pick(Vec first, Vec second, const Picks& picks) {
    return build([&](int i) ORTACT_LAMBDA {
      return hn::TwoTablesLookupLanes(Tag(), first.parts[i], second.parts[i],
                                      hn::SetTableIndices(Tag(), picks.data()));
    });
  }

  template <class T>
  static ORTACT_INLINE Vec load(const T* from) {
    const hn::Rebind<T, Tag> stored;
    return build([&](int i) ORTACT_LAMBDA {
      return Convert::widen(hn::LoadU(stored, from + i * kPartLanes));
    });
  }

  // Touches only the first `count` elements, if any. The other lanes are zero.
  template <class T>
  static ORTACT_INLINE Vec load(const T* from, int64_t count) {
    if (HWY_LIKELY(count >= kLanes)) return load(from);
    return build([&](int i) ORTACT_LAMBDA {
      return Convert::load_part(from + i * kPartLanes, count - i * kPartLanes);
    });
  }

  // Asks for the vector `distance` elements past `from`, which need not exist.
  template <class T>
  static ORTACT_INLINE void prefetch(const T* from, int64_t distance) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(from) + distance * sizeof(T);
    ORTACT_UNROLL
    for (size_t line = 0; line < kLanes * sizeof(T); line += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(address + line));
  }

  template <class T>
  ORTACT_INLINE void store(T* to) const {
    const hn::Rebind<T, Tag> stored;
    ORTACT_UNROLL
    for (int i = 0; i < kParts; ++i)
      hn::StoreU(Convert::template narrow<T>(parts[i]), stored, to + i * kPartLanes);
  }

  template <class T>
  ORTACT_INLINE void store(T* to, int64_t count) const {
    if (HWY_LIKELY(count >= kLanes)) return store(to);
    ORTACT_UNROLL
    for (int i = 0; i < kParts; ++i)
      Convert::store_part(parts[i], to + i * kPartLanes, count - i * kPartLanes);
  }

  // Whether two unordered parts hold the even and the odd elements, which then needs no shuffles.
  template <class T>
  static constexpr bool kSplitsPairs = std::is_same_v<T, hwy::bfloat16_t> && kParts % 2 == 0 &&
                                       kPartLanes > 1 && HWY_IS_LITTLE_ENDIAN;

  // The element that load_unordered puts in each lane.
  template <class T>
  static ORTACT_INLINE Vec unordered_lane_numbers() {
    if constexpr (!kSplitsPairs<T>) return lane_numbers();
    return build([](int i) ORTACT_LAMBDA {
      const Part pairs = hn::Iota(Tag(), S(i / 2 * kPartLanes));
      return hn::Add(hn::Add(pairs, pairs), hn::Set(Tag(), S(i % 2)));
    });
  }

  // Like load and store, for work in which the lanes do not interact.
  template <class T>
  static ORTACT_INLINE Vec load_unordered(const T* from, int64_t count = kLanes) {
    if constexpr (kSplitsPairs<T>) {
      const auto* raw = reinterpret_cast<const uint16_t*>(from);
      const auto split = [&](auto load_pairs) ORTACT_LAMBDA {
        return build([&](int i) ORTACT_LAMBDA {
          const auto pairs = hn::BitCast(Words(), load_pairs(i / 2 * 2 * kPartLanes));
          return hn::BitCast(Tag(), i % 2 ? hn::And(pairs, hn::Set(Words(), 0xffff0000))
                                          : hn::ShiftLeft<16>(pairs));
        });
      };
      if (HWY_LIKELY(count >= kLanes))
        return split([&](int at) ORTACT_LAMBDA { return hn::LoadU(Halves(), raw + at); });
      return split([&](int at) ORTACT_LAMBDA {
        return hn::LoadN(Halves(), raw + at, Convert::not_negative(count - at));
      });
    } else {
      return load(from, count);
    }
  }

  template <class T>
  ORTACT_INLINE void store_unordered(T* to, int64_t count = kLanes) const {
    if constexpr (kSplitsPairs<T>) {
      auto* raw = reinterpret_cast<uint16_t*>(to);
      const auto join = [&](auto store_pairs) ORTACT_LAMBDA {
        ORTACT_UNROLL
        for (int i = 0; i < kParts; i += 2) {
          const auto even = hn::ShiftRight<16>(Convert::round_to_bfloat16(parts[i]));
          store_pairs(hn::BitCast(Halves(),
                                  hn::BitwiseIfThenElse(hn::Set(Words(), 0xffff), even,
                                                        Convert::round_to_bfloat16(parts[i + 1]))),
                      i * kPartLanes);
        }
      };
      if (HWY_LIKELY(count >= kLanes))
        return join([&](auto pairs, int at)
                        ORTACT_LAMBDA { hn::StoreU(pairs, Halves(), raw + at); });
      join([&](auto pairs, int at) ORTACT_LAMBDA {
        hn::StoreN(pairs, Halves(), raw + at, Convert::not_negative(count - at));
      });
    } else {
      store(to, count);
    }
  }

 private:
  using Convert = Conversion<S>;
  using Words = typename Convert::Words;
  using Halves = typename Convert::Halves;
};

}  // namespace ortact::cpu::ORTACT_ISA
