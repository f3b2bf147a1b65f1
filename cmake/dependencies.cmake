# What the project is built on. `./dev setup` installs all of it.

find_package(fmt 9 REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(ONNX2SO_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(Protobuf REQUIRED)
find_library(ONNX2SO_UTF8PROC utf8proc REQUIRED)

# Finds a package that provide_LIBRARY.sh builds. pip has no step before the build in which to run that.
macro(onnx2so_find_provided library package)
  if(SKBUILD)
    find_package(${package} ${ARGN} QUIET)
    if(NOT ${package}_FOUND)
      execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH
        --unset=PYTHONNOUSERSITE PYTHON=${Python_EXECUTABLE} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
        ${CMAKE_CURRENT_LIST_DIR}/provide_${library}.sh ${PROJECT_BINARY_DIR}/${library})
      list(APPEND CMAKE_PREFIX_PATH ${PROJECT_BINARY_DIR}/${library})
    endif()
  endif()
  find_package(${package} ${ARGN} REQUIRED)
endmacro()
onnx2so_find_provided(libonnx ONNX 1.24)
onnx2so_find_provided(re2 re2 NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)

include(${CMAKE_CURRENT_LIST_DIR}/llvm.cmake)

# Only the headers of outside back ends are needed. A model's library loads the rest when it runs.
find_path(ONNX2SO_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
set(ONNX2SO_OFFLOAD_INCLUDE_DIRS ${ONNX2SO_DNNL_INCLUDE_DIR})
