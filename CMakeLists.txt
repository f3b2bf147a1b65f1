cmake_minimum_required(VERSION 3.25)

project(onnx2so VERSION 0.2.0 LANGUAGES NONE)
include(cmake/prerequisites.cmake)

# The project is written for this compiler, which LLVM's packages bring anyway. Under pip, CXX is
# no choice of the user's: the build back end sets it to the compiler that built Python.
if(SKBUILD OR NOT DEFINED ENV{CXX})
  find_program(CMAKE_C_COMPILER clang-22)
  find_program(CMAKE_CXX_COMPILER clang++-22)
endif()
enable_language(C CXX)

option(ONNX2SO_PYTHON "Build the Python package" ON)
option(ONNX2SO_TESTS "Build the tests" ON)
option(ONNX2SO_FUZZ "Instrument everything for the fuzzers" OFF)
option(ONNX2SO_SANITIZE "Instrument everything with AddressSanitizer and UBSan" OFF)
option(ONNX2SO_WERROR "Treat warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(support)
add_subdirectory(ir)
add_subdirectory(frontend)
add_subdirectory(optimizer)
add_subdirectory(runtime)
add_subdirectory(codegen)
add_subdirectory(driver)
add_subdirectory(provider)
include(cmake/compiler_library.cmake)

if(ONNX2SO_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/install.cmake)

if(ONNX2SO_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()
