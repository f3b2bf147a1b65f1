# What find_package(onnx2so) gives:
#
#   onnx2so::onnx2so    the command
#   onnx2so::api        the header onnx2so.h, for programs that load any model
#   onnx2so::compiler   the compiler as a C++ library
#   onnx2so_add_model(TARGET MODEL [OPTIONS words...] [DEPENDS files...])
#
# The last compiles MODEL during the build. Link TARGET, include "TARGET.h", and call TARGET_run.
# DEPENDS lists the model's external data. $<TARGET_FILE:TARGET> is the library.

if(TARGET onnx2so::onnx2so)
  return()
endif()

block()
  cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../..)

  add_executable(onnx2so::onnx2so IMPORTED)
  set_target_properties(onnx2so::onnx2so PROPERTIES IMPORTED_LOCATION ${root}/bin/onnx2so)

  add_library(onnx2so::api INTERFACE IMPORTED)
  target_include_directories(onnx2so::api INTERFACE ${root}/include)
  target_link_libraries(onnx2so::api INTERFACE ${CMAKE_DL_LIBS})

  add_library(onnx2so::compiler SHARED IMPORTED)
  set_target_properties(onnx2so::compiler PROPERTIES
    IMPORTED_LOCATION ${root}/lib/libonnx2so_compiler.so)
  target_compile_features(onnx2so::compiler INTERFACE cxx_std_20)
  target_include_directories(onnx2so::compiler INTERFACE ${root}/include/onnx2so)
endblock()

function(onnx2so_add_model target model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "OPTIONS;DEPENDS")
  cmake_path(ABSOLUTE_PATH model)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/onnx2so/${target})
  set(library ${folder}/lib${target}.so)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${library} ${folder}/${target}.h
    COMMAND onnx2so::onnx2so ${model} -o ${library} --name ${target} ${arg_OPTIONS}
    COMMAND ${CMAKE_COMMAND} -E rename ${folder}/lib${target}.h ${folder}/${target}.h
    DEPENDS ${model} onnx2so::onnx2so ${arg_DEPENDS}
    VERBATIM)
  add_custom_target(${target}_model ALL DEPENDS ${library})

  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${library} IMPORTED_NO_SONAME ON)
  target_include_directories(${target} INTERFACE ${folder})
  add_dependencies(${target} ${target}_model)
endfunction()
