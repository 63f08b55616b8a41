// The library's one export.
#include <deque>
#include <mutex>

#include "cpu/backend.h"
#include "operator_table.h"
#include "ort/kernel.h"
#include "ort/shape_inference.h"

namespace ortact::ort {
namespace {

#ifdef ORTACT_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

constexpr std::pair<ONNXTensorElementDataType, ElementType> kTypes[] = {
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ElementType::kFloat32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, ElementType::kFloat64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ElementType::kFloat16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, ElementType::kBfloat16},
};

template <int kInput>
size_t may_reuse_input(int** inputs, int** outputs) {
  static int input = kInput, output = 0;
  *inputs = &input;
  *outputs = &output;
  return 1;
}

struct CustomOp : OrtCustomOp {
  using Self = const OrtCustomOp*;
  static const Overload& of(Self self) { return static_cast<const CustomOp*>(self)->overload; }

  explicit CustomOp(const Overload& which) : OrtCustomOp{}, overload(which) {
    version = kApiVersion;
    GetName = [](Self self) { return of(self).op.name; };
    GetExecutionProviderType = [](Self self) {
      return of(self).is_cuda ? "CUDAExecutionProvider" : "CPUExecutionProvider";
    };
    GetInputTypeCount = [](Self self) { return size_t(of(self).op.input_count); };
    GetOutputTypeCount = [](Self) { return size_t{1}; };
    GetInputType = GetOutputType = [](Self self, size_t) { return of(self).onnx_type; };
    GetInputCharacteristic =
        GetOutputCharacteristic = [](Self, size_t) { return INPUT_OUTPUT_REQUIRED; };
    GetInputMemoryType = [](Self, size_t) { return OrtMemTypeDefault; };
    CreateKernelV2 = [](Self self, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return to_status(of(self).op.name,
                       [&] { *kernel = Kernel::create(of(self), info).release(); });
    };
    KernelComputeV2 = [](void* erased, OrtKernelContext* context) {
      const Kernel& kernel = *static_cast<const Kernel*>(erased);
      return to_status(kernel.name(), [&] { kernel.compute(Ort::KernelContext(context)); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
    InferOutputShapeFn = [](Self self, OrtShapeInferContext* context) -> OrtStatus* {
      const Ort::Status ignored(to_status("", [&] { infer_shape(of(self).op, context); }));
      return nullptr;
    };
    // Maxout and LRN read their neighbours, which another thread may already have overwritten.
    if (which.op.family == Family::kActivation) {
      const bool second_is_dy = which.op.inputs[1] == Input::kDy;
      GetMayInplace = second_is_dy ? may_reuse_input<1> : may_reuse_input<0>;
      ReleaseMayInplace = [](int*, int*) {};
    }
  }

  Overload overload;
};

// Never destroyed: sessions may outlive every static object of the library.
OrtCustomOpDomain* create_domain() {
  auto& ops = *new std::deque<CustomOp>;
  Ort::CustomOpDomain domain(kDomain);
  for (const Operator& op : kOperators) {
    for (const auto& [onnx_type, type] : kTypes) {
      domain.Add(&ops.emplace_back(Overload{op, onnx_type, type, false}));
      if (kHasCuda) domain.Add(&ops.emplace_back(Overload{op, onnx_type, type, true}));
    }
  }
  return domain.release();
}

// The entries describe the library to its callers, and mark options that already hold the domain.
void register_on(Ort::UnownedSessionOptions options) {
  if (options.HasConfigEntry("ortact.instruction_set")) return;
  const char* instruction_set = cpu::choose_backend().name;
  static OrtCustomOpDomain* const domain = create_domain();
  options.Add(domain);
  options.AddConfigEntry("ortact.instruction_set", instruction_set);
  options.AddConfigEntry("ortact.cuda", kHasCuda ? "1" : "0");
}

}  // namespace
}  // namespace ortact::ort

extern "C" __attribute__((visibility("default"))) OrtStatus* ORT_API_CALL
RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  using namespace ortact::ort;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (!api) {
    const std::string message = "ortact needs ONNX Runtime 1." + std::to_string(kApiVersion) +
                                " or newer, but was loaded into " + base->GetVersionString();
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  static std::once_flag initialised;
  std::call_once(initialised, [&] { Ort::InitApi(api); });
  return to_status("library", [&] { register_on(Ort::UnownedSessionOptions(options)); });
}
