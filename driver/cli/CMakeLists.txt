onnx2so_find_sources(sources)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(onnx2so_cli STATIC ${sources})
target_link_libraries(onnx2so_cli PUBLIC onnx2so_compiler
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json)
target_include_directories(onnx2so_cli SYSTEM PRIVATE ${ONNX2SO_RAPIDJSON_INCLUDE_DIR})

add_executable(onnx2so main.cpp)
target_link_libraries(onnx2so PRIVATE onnx2so_cli)
set_target_properties(onnx2so PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(onnx2so plugin)
