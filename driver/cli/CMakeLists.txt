onnx2so_find_sources(sources)
add_executable(onnx2so ${sources})
target_link_libraries(onnx2so PRIVATE
  onnx2so_driver Boost::program_options nlohmann_json::nlohmann_json)
set_target_properties(onnx2so PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(onnx2so SYSTEM PRIVATE ${ONNX2SO_RAPIDJSON_INCLUDE_DIR})
