// The shape of the generated operator table.
#pragma once

#include <array>

namespace ortact::ort {

enum class Family { kActivation, kMaxout, kLrn, kMaxPool };
enum class Input { kX, kBias, kResidual, kDy };

struct Attribute {
  const char* name;
  bool is_integer;
  bool required;
  double fallback;  // NaN for an attribute that is derived from others
  double minimum, maximum;
  bool nonzero, finite;
};

inline constexpr int kMostAttributes = 8;

struct Operator {
  const char* name;
  Family family;
  int activation;
  bool is_gradient, residual_first, pools;
  int input_count;
  std::array<Input, 3> inputs;
  int attribute_count;
  std::array<Attribute, kMostAttributes> attributes;
};

}  // namespace ortact::ort
