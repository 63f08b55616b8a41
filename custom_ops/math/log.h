// Logarithms, and the power function built on them.
#pragma once

#include "math/exp.h"

namespace ortact::math {

// ln(1 + a) for a in [0, 1], within 2 ulp.
template <class V>
ORTACT_MATH V log1p_unit(V a) {
  V tail = a;
  if constexpr (kIsDouble<V>) {
    tail = polynomial(a, -0.49999999999999895, 0.3333333333331296, -0.24999999998572525,
                      0.199999999485876, -0.16666665543753165, 0.14285697936164768,
                      -0.12499831319768523, 0.11109824689766222, -0.09992521982539757,
                      0.09057002512538423, -0.08211254810938019, 0.07338213902393521,
                      -0.06305111683745078, 0.05030709630765109, -0.03578353767303163,
                      0.021726968927044468, -0.010754506947850948, 0.004114135627713288,
                      -0.001131114121310643, 0.00019770165008349718, -1.6433044819108125e-05);
  } else if constexpr (V::kShort) {
    tail = polynomial(a, -0.497771286, 0.309205965, -0.161331119, 0.0430897315);
  } else {
    tail = polynomial(a, -0.499999326, 0.333305071, -0.249585424, 0.196951644, -0.15354706,
                      0.10679374, -0.0576526777, 0.0201982712, -0.00331706156);
  }
  return mul_add(a * tail, a, a);
}

// log2(m) for m in [√½, √2], within 1 ulp of 1.
template <class V>
ORTACT_MATH V log2_near_one(V m) {
  const V d = m - 1;
  if constexpr (V::kNativeExp) {
    return native_log2(m);
  } else if constexpr (kIsDouble<V>) {
    return d * polynomial(d, 1.4426950408889634, -0.7213475204444842, 0.48089834696296524,
                          -0.36067376022122366, 0.28853900818167055, -0.24044917362501392,
                          0.2060992913241078, -0.18033687008540794, 0.16029945123455086,
                          -0.14426990054055794, 0.13115441442287604, -0.12021525099571362,
                          0.11096095073418111, -0.10317925539697602, 0.09650796020915313,
                          -0.08921559582599689, 0.08124885887869927, -0.08216745276717408,
                          0.09543697598853773, -0.08723770755246112, 0.03739530045581488);
  } else {
    return d * polynomial(d, 1.44269486, -0.721347147, 0.480922817, -0.36072037, 0.287650113,
                          -0.238529558, 0.217438506, -0.210270475, 0.125242112);
  }
}

// m^(head + rest), where m and the result are positive normal numbers, or NaN. `head` has few
// enough bits for its product with m's exponent to be exact, so the error does not grow with m.
template <class V>
ORTACT_MATH V power(V m, V head, V rest) {
  V mantissa = m, octave = m;
  split_octave(m, mantissa, octave);
  const V whole = mul_add(octave, head, m - m);  // the split takes NaN for a number
  const V small = mul_add(log2_near_one(mantissa), head + rest, octave * rest);
  constexpr double shift = kRoundingShift<V> + kExponentBias<V>;
  const V shifted = (whole + small) + shift;
  const V fraction = (whole - (shifted - shift)) + small;
  const V scale = low_bits_to_exponent(shifted);
  if constexpr (V::kNativeExp) {
    return scale * native_exp2(fraction);
  } else {
    return mul_add(scale, expm1_near_zero(fraction * kLn2), scale);
  }
}

}  // namespace ortact::math
