// Runs a saved model with ortact's kernels and no Python, on an input of ones.
//
//     run_model libortact.so model.onnx
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <vector>

namespace {

constexpr size_t kPrintedValues = 8;

void Run(const char* library_path, const char* model_path) {
  Ort::Env env(ORT_LOGGING_LEVEL_WARNING, "run_model");
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library_path);
  Ort::Session session(env, model_path, options);

  const Ort::TypeInfo input_type = session.GetInputTypeInfo(0);
  std::vector<int64_t> shape = input_type.GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});  // dynamic dimensions
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value input = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  std::fill_n(input.GetTensorMutableData<float>(),
              input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0f);

  const Ort::AllocatedStringPtr input_name = session.GetInputNameAllocated(0, allocator);
  const Ort::AllocatedStringPtr output_name = session.GetOutputNameAllocated(0, allocator);
  const char* input_names[] = {input_name.get()};
  const char* output_names[] = {output_name.get()};
  const std::vector<Ort::Value> outputs =
      session.Run(Ort::RunOptions{}, input_names, &input, 1, output_names, 1);

  const Ort::TensorTypeAndShapeInfo output = outputs[0].GetTensorTypeAndShapeInfo();
  if (output.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    throw Ort::Exception("this example prints only float32 outputs", ORT_NOT_IMPLEMENTED);
  }
  const float* values = outputs[0].GetTensorData<float>();
  for (size_t i = 0; i < std::min(output.GetElementCount(), kPrintedValues); ++i) {
    std::cout << values[i] << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: run_model LIBRARY MODEL\n";
    return 2;
  }
  try {
    Run(argv[1], argv[2]);
  } catch (const Ort::Exception& error) {
    std::cerr << "run_model: " << error.what() << '\n';
    return 1;
  }
}
