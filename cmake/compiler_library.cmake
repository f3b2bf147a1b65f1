# libonnx2so_compiler.so, on which the command, Python's extension, onnxruntime's plugin and users'
# C++ programs are built. A process can have only one copy of the compiler, since libprotobuf refuses
# a second copy of ONNX's messages.

set(parts support ir frontend optimizer codegen loader driver provider)
list(TRANSFORM parts PREPEND onnx2so_)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(onnx2so_compiler SHARED ${objects})
target_link_libraries(onnx2so_compiler PRIVATE ${parts} INTERFACE fmt::fmt)
target_include_directories(onnx2so_compiler INTERFACE ${PROJECT_SOURCE_DIR})
set_target_properties(onnx2so_compiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_options(onnx2so_compiler PRIVATE
  LINKER:-Bsymbolic,--no-undefined,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
  # LLVM cannot be unloaded.
  LINKER:-z,nodelete)
