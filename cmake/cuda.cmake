# The CUDA kernels. The compiler is CUDACXX if that is set, else the build requirement's.
if(NOT DEFINED ENV{CUDACXX} AND NOT CMAKE_CUDA_COMPILER)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.metadata as m; print(m.distribution('nvidia-cuda-nvcc').locate_file('nvidia/cu13'))"
    OUTPUT_VARIABLE toolkit OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc)
  string(APPEND CMAKE_CUDA_FLAGS_INIT " -L${toolkit}/lib")
  target_link_directories(ortact PRIVATE ${toolkit}/lib)
endif()

# sm_80's code also runs on sm_86 and sm_89. Everything from sm_90 on is assembled from one PTX,
# which spares most of the compiler's work and is kept for GPUs that are not listed.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(architectures -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80)
  foreach(code sm_90 sm_100 sm_120 compute_90)
    list(APPEND architectures -gencode=arch=compute_90,code=${code})
  endforeach()
endif()

enable_language(CUDA)

set_target_properties(ortact PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 17
                                        CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static)
target_sources(ortact PRIVATE cuda/activation.cu cuda/lrn.cu cuda/maxout.cu cuda/maxout_pool.cu
                              cuda/maxpool.cu cuda/stream.cu)
target_compile_definitions(ortact PRIVATE ORTACT_CUDA)
target_compile_options(ortact PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${architectures};--compress-mode=size>")
