// ONNX Runtime's C++ wrapper, set up for a library that the runtime loads.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace ortact::ort {

// The oldest runtime that has every function that we call; newer headers do not change it.
inline constexpr uint32_t kApiVersion = 24;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

// No exception may cross into the runtime.
template <class Body>
OrtStatus* to_status(const char* subject, Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const std::invalid_argument*>(&error);
    const std::string message = std::string("ortact ") + subject + ": " + error.what();
    return Ort::GetApi().CreateStatus(bad_input ? ORT_INVALID_ARGUMENT : ORT_FAIL, message.c_str());
  }
}

}  // namespace ortact::ort
