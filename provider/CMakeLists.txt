onnx2so_add_library(provider EXCEPT plugin
  PUBLIC onnx2so_driver PRIVATE ONNX::onnx nlohmann_json::nlohmann_json)

add_library(plugin MODULE plugin/plugin.cpp)
target_link_libraries(plugin PRIVATE onnx2so_compiler)
set_target_properties(plugin PROPERTIES OUTPUT_NAME onnx2so_provider
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
