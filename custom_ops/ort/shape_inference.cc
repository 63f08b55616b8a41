#include "ort/shape_inference.h"

#include <cstring>
#include <vector>

#include "ort/dimensions.h"

namespace ortact::ort {
namespace {

// Throws if the attribute has another type.
int64_t integer_attribute(const Operator& op, OrtShapeInferContext* context, const char* name) {
  const OrtOpAttr* attribute = nullptr;
  if (Ort::Status(Ort::GetApi().ShapeInferContext_GetAttribute(context, name, &attribute)).IsOK()) {
    int64_t value;
    Ort::ThrowOnError(Ort::ConstOpAttr(attribute).GetValue(value));
    return value;
  }
  for (int i = 0; i < op.attribute_count; ++i) {
    const Attribute& known = op.attributes[i];
    if (!std::strcmp(known.name, name) && !known.required) return int64_t(known.fallback);
  }
  refuse("attribute '", name, "' is required");
}

}  // namespace

void infer_shape(const Operator& op, OrtShapeInferContext* context) {
  const OrtApi& api = Ort::GetApi();
  OrtTensorTypeAndShapeInfo* borrowed = nullptr;
  Ort::ThrowOnError(api.ShapeInferContext_GetInputTypeShape(context, 0, &borrowed));
  const Ort::ConstTensorTypeAndShapeInfo input(borrowed);
  std::vector<int64_t> extents = input.GetShape();
  // The runtime presents an unknown rank as rank 0, and would take an unnamed dimension for −1.
  if (extents.empty()) return;
  std::vector<const char*> names = input.GetSymbolicDimensions();
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] < 0 && !(names[i] && *names[i])) return;
  }
  if (op.family == Family::kMaxout && !op.is_gradient) {
    const Dimensions dimensions{extents.data(), extents.size()};
    const int64_t axis = integer_attribute(op, context, "axis");
    int64_t& channels = extents[dimensions.position(axis)];
    const int64_t groups = integer_attribute(op, context, "groups");
    if (channels < 0 || groups < 1 || channels % groups != 0) return;
    channels /= groups;
    if (op.pools) {
      const int64_t size = integer_attribute(op, context, "size");
      for (const size_t side : {dimensions.row_position(axis), dimensions.row_position(axis) + 1}) {
        if (extents[side] < 0 || size < 1) return;
        extents[side] /= size;
      }
    }
  }
  // One function serves every overload, so the element type has to come from the input.
  OrtTensorTypeAndShapeInfo* created = nullptr;
  Ort::ThrowOnError(api.CreateTensorTypeAndShapeInfo(&created));
  const Ort::TensorTypeAndShapeInfo output(created);
  Ort::ThrowOnError(api.SetTensorElementType(created, input.GetElementType()));
  Ort::ThrowOnError(api.SetDimensions(created, extents.data(), extents.size()));
  Ort::ThrowOnError(api.SetSymbolicDimensions(created, names.data(), names.size()));
  Ort::ThrowOnError(api.ShapeInferContext_SetOutputTypeShape(context, 0, output));
}

}  // namespace ortact::ort
