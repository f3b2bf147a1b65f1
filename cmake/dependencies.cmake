# What the project is built on. `./dev setup` installs all of it on Debian 12.

find_package(fmt 9 REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(ONNX2SO_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(Protobuf REQUIRED)
find_library(ONNX2SO_UTF8PROC utf8proc REQUIRED)

# Finds a package that provide_LIBRARY.sh builds. pip has no step before the build in which to run that.
macro(onnx2so_find_provided library package version)
  if(SKBUILD)
    find_package(${package} ${version} QUIET)
    if(NOT ${package}_FOUND)
      execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH
        --unset=PYTHONNOUSERSITE PYTHON=/usr/bin/python3 CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
        ${CMAKE_CURRENT_LIST_DIR}/provide_${library}.sh ${PROJECT_BINARY_DIR}/${library})
      list(APPEND CMAKE_PREFIX_PATH ${PROJECT_BINARY_DIR}/${library})
    endif()
  endif()
  find_package(${package} ${version} REQUIRED)
endmacro()
onnx2so_find_provided(libonnx ONNX 1.24)
onnx2so_find_provided(re2 re2 9)

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})

# The shared LLVM with its headers, which LLVM's own target does not carry.
add_library(onnx2so_llvm INTERFACE)
target_include_directories(onnx2so_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})
target_link_libraries(onnx2so_llvm INTERFACE LLVM)

# Only the headers of outside back ends are needed. A model's library loads the rest when it runs.
find_path(ONNX2SO_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
set(ONNX2SO_OFFLOAD_INCLUDE_DIRS ${ONNX2SO_DNNL_INCLUDE_DIR})
