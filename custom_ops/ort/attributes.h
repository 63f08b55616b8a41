// A node's attributes, read and checked against the table.
#pragma once

#include <optional>
#include <string_view>

#include "ort/api.h"
#include "ort/operator.h"

namespace ortact::ort {

class Attributes {
 public:
  Attributes(const Operator& op, const OrtKernelInfo* info);

  // Empty if the operator has no such attribute, or if it is derived and was left out.
  std::optional<int64_t> integer(std::string_view name) const;
  float real(std::string_view name) const;

  // The float attributes, each at its position in the table.
  const float* reals() const { return reals_.data(); }

 private:
  int position(std::string_view name) const;

  const Operator& op_;
  std::array<float, kMostAttributes> reals_{};
  std::array<std::optional<int64_t>, kMostAttributes> integers_;
};

}  // namespace ortact::ort
