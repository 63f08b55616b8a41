#include "cpu/backend.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace ortact::cpu {

namespace baseline {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace avx512 {
extern const Backend kBackend;
}

namespace {

// Best first. The features are those that CMakeLists.txt compiles each backend with.
std::vector<const Backend*> supported_backends() {
  std::vector<const Backend*> backends;
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) backends.push_back(&avx512::kBackend);
  if (__builtin_cpu_supports("x86-64-v3")) backends.push_back(&avx2::kBackend);
#endif
  backends.push_back(&baseline::kBackend);
  return backends;
}

}  // namespace

const Backend& choose_backend() {
  static const std::vector<const Backend*> supported = supported_backends();
  const char* forced = std::getenv("ORTACT_ISA");
  if (!forced || !*forced) return *supported.front();
  std::string names;
  for (const Backend* backend : supported) {
    if (std::string(forced) == backend->name) return *backend;
    names += std::string(" ") + backend->name;
  }
  throw std::invalid_argument(std::string("ORTACT_ISA is '") + forced +
                              "', but this processor runs only:" + names);
}

void* scratch(size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> memory;
  if (memory.size() * sizeof(Line) < bytes) memory.resize(bytes / sizeof(Line) + 1);
  return memory.data();
}

}  // namespace ortact::cpu
