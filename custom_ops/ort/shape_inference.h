#pragma once

#include "ort/api.h"
#include "ort/operator.h"

namespace ortact::ort {

// Sets the output's shape where it is certain. Mistakes are left for the kernel to report, since
// the runtime ignores errors from here.
void infer_shape(const Operator& op, OrtShapeInferContext* context);

}  // namespace ortact::ort
