// One node of a session.
#pragma once

#include <memory>

#include "math/job.h"
#include "ort/api.h"
#include "ort/operator.h"

namespace ortact::ort {

// An operator for one element type on one execution provider.
struct Overload {
  const Operator& op;
  ONNXTensorElementDataType onnx_type;
  ElementType type;
  bool is_cuda;
};

class Kernel {
 public:
  static std::unique_ptr<Kernel> create(const Overload& overload, const OrtKernelInfo* info);

  virtual ~Kernel() = default;
  virtual const char* name() const = 0;
  virtual void compute(Ort::KernelContext context) const = 0;
};

}  // namespace ortact::ort
