cmake_minimum_required(VERSION 3.22)
project(stoker VERSION 0.1.0 LANGUAGES C CXX)

option(STOKER_TOOLS "Build the command, and watch/, ledger/ and repro/; OFF leaves the loader" ON)
option(STOKER_PYTHON "Build the Python module (needs nanobind)" OFF)
option(STOKER_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(STOKER_FUZZ "Build the fuzzer (scripts/fuzz sets the compiler and its flags)" OFF)
option(STOKER_BENCHMARKS "Build the C++ benchmarks (needs Google Benchmark)" OFF)
option(STOKER_WERROR "Treat compiler warnings as errors" OFF)
option(STOKER_UNITY "Compile each folder as one file: a quicker first build, slower edits" ON)
set(STOKER_SANITIZE "" CACHE STRING "Sanitizers to build with, as in -fsanitize=")

if(SKBUILD)
  set(STOKER_PYTHON ON)
endif()
if(NOT STOKER_TOOLS AND (STOKER_PYTHON OR STOKER_BENCHMARKS))
  message(FATAL_ERROR "The Python module and the benchmarks need -DSTOKER_TOOLS=ON.")
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(CompilerOptions)
include(Dependencies)

add_subdirectory(src/stoker)

if(STOKER_TOOLS)
  add_subdirectory(cli)
endif()

if(STOKER_PYTHON)
  add_subdirectory(python/bindings)
  stoker_export_only(_core PyInit__core)
endif()

if(STOKER_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

if(STOKER_TESTS OR STOKER_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(STOKER_BENCHMARKS)
  add_subdirectory(benchmarks/cpp)
endif()

include(Install)
