#include "ort/attributes.h"

#include <cmath>

namespace ortact::ort {
namespace {

// The runtime gives one error code for a missing attribute and for one of another type; only its
// message tells them apart. So compare it with the message for a name that no node has.
bool is_missing(const OrtKernelInfo* info, const std::string& name, const Ort::Status& status) {
  const std::string absent = "ortact.absent";
  float unused;
  std::string missing =
      Ort::Status(Ort::GetApi().KernelInfoGetAttribute_float(info, absent.c_str(), &unused))
          .GetErrorMessage();
  const size_t at = missing.find(absent);
  if (at != std::string::npos) missing.replace(at, absent.size(), name);
  return status.GetErrorMessage() == missing;
}

void check(const Attribute& attribute, double value) {
  const auto demand = [&](bool holds, const auto&... what) {
    if (!holds) refuse("attribute '", attribute.name, "' must be ", what..., ", not ", value);
  };
  demand(!std::isnan(value), "a number");
  demand(!attribute.finite || std::isfinite(value), "finite");
  demand(!attribute.nonzero || value != 0, "nonzero");
  demand(value >= attribute.minimum, "at least ", attribute.minimum);
  demand(value <= attribute.maximum, "at most ", attribute.maximum);
}

}  // namespace

Attributes::Attributes(const Operator& op, const OrtKernelInfo* info) : op_(op) {
  const OrtApi& api = Ort::GetApi();
  for (int i = 0; i < op.attribute_count; ++i) {
    const Attribute& attribute = op.attributes[i];
    int64_t integer = 0;
    const Ort::Status status(
        attribute.is_integer ? api.KernelInfoGetAttribute_int64(info, attribute.name, &integer)
                             : api.KernelInfoGetAttribute_float(info, attribute.name, &reals_[i]));
    if (status.IsOK()) {
      check(attribute, attribute.is_integer ? double(integer) : reals_[i]);
      integers_[i] = integer;
    } else if (!is_missing(info, attribute.name, status)) {
      refuse("attribute '", attribute.name, "' must be ",
             attribute.is_integer ? "an int" : "a float");
    } else if (attribute.required) {
      refuse("attribute '", attribute.name, "' is required");
    } else if (!attribute.is_integer) {
      reals_[i] = float(attribute.fallback);
    } else if (!std::isnan(attribute.fallback)) {
      integers_[i] = int64_t(attribute.fallback);
    }
  }
}

int Attributes::position(std::string_view name) const {
  for (int i = 0; i < op_.attribute_count; ++i) {
    if (name == op_.attributes[i].name) return i;
  }
  return -1;
}

std::optional<int64_t> Attributes::integer(std::string_view name) const {
  const int i = position(name);
  return i < 0 ? std::nullopt : integers_[i];
}

float Attributes::real(std::string_view name) const { return reals_.at(position(name)); }

}  // namespace ortact::ort
