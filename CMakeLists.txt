cmake_minimum_required(VERSION 3.25)
project(ortact LANGUAGES CXX)

option(ORTACT_CUDA "Build the CUDA kernels" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Python REQUIRED COMPONENTS Interpreter)

# Headers on CMAKE_PREFIX_PATH come first; otherwise the pinned packages are fetched.
set(fetched ${PROJECT_BINARY_DIR}/fetched)
macro(find_headers)
  find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h PATHS ${fetched}/include
            PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CMAKE_SYSTEM_PATH ${ARGN})
  find_path(HIGHWAY_INCLUDE hwy/highway.h PATHS ${fetched}/include NO_CMAKE_SYSTEM_PATH ${ARGN})
endmacro()
find_headers()
if(NOT ONNXRUNTIME_INCLUDE OR NOT HIGHWAY_INCLUDE)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/fetch_headers.py ${fetched}
                  COMMAND_ERROR_IS_FATAL ANY)
  find_headers(REQUIRED)
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/cmake/generate_tables.py
                        ${PROJECT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB_RECURSE table_sources python/ortact/operators*.py python/ortact/operators/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table_sources}
                                                               cmake/generate_tables.py)

include_directories(. custom_ops ${PROJECT_BINARY_DIR})
include_directories(SYSTEM ${ONNXRUNTIME_INCLUDE} ${HIGHWAY_INCLUDE})
# The formulas' error bounds count every rounding, so the compiler must not merge any.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-ffp-contract=off>")

add_library(ortact MODULE
  custom_ops/cpu/backend.cc
  custom_ops/ort/attributes.cc
  custom_ops/ort/kernel.cc
  custom_ops/ort/register.cc
  custom_ops/ort/shape_inference.cc)
# nodelete: sessions can outlive the options that hold the library open.
target_link_options(ortact PRIVATE LINKER:-z,nodelete LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/custom_ops/ort/exports.map)
install(TARGETS ortact DESTINATION ortact)

if(ORTACT_CUDA)
  include(cmake/cuda.cmake)
endif()

# Of an inline function's copies the linker keeps the first, so the widest instructions come last.
function(add_instruction_set name)
  add_library(${name} OBJECT custom_ops/cpu/kernels.cc)
  target_compile_definitions(${name} PRIVATE ORTACT_ISA=${name} ORTACT_ISA_NAME="${name}"
                             HWY_HEADER_ONLY HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  target_compile_options(${name} PRIVATE -O2 ${ARGN})
  target_sources(ortact PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_instruction_set(avx2 -march=x86-64-v3)
  add_instruction_set(avx512 -march=x86-64-v4)
endif()
