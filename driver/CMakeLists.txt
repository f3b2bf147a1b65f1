add_subdirectory(loader)

onnx2so_add_library(driver EXCEPT cli loader
  PUBLIC onnx2so_frontend onnx2so_optimizer onnx2so_codegen onnx2so_loader
  PRIVATE onnx2so_runtime nlohmann_json::nlohmann_json)
set_source_files_properties(manifest.cpp PROPERTIES
  COMPILE_DEFINITIONS ONNX2SO_VERSION="${PROJECT_VERSION}")

add_subdirectory(cli)
