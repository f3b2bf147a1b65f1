# The plugin holds the compiler, and lends it to Python's extension. A process can have only one,
# since libprotobuf refuses a second copy of ONNX's messages.
onnx2so_find_sources(sources)
add_library(onnx2so_provider SHARED ${sources})
target_link_libraries(onnx2so_provider
  PRIVATE onnx2so_driver ONNX::onnx nlohmann_json::nlohmann_json
  INTERFACE fmt::fmt)
target_include_directories(onnx2so_provider INTERFACE ${PROJECT_SOURCE_DIR})
set(lent $<TARGET_FILE:onnx2so_driver>,$<TARGET_FILE:onnx2so_optimizer>,$<TARGET_FILE:onnx2so_ir>)
target_link_options(onnx2so_provider PRIVATE
  LINKER:--whole-archive,${lent},--no-whole-archive,-Bsymbolic
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  # LLVM cannot be unloaded.
  LINKER:-z,nodelete)
set_target_properties(onnx2so_provider PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
