add_executable(list_operators list_operators.cpp)
target_link_libraries(list_operators PRIVATE onnx2so_frontend ONNX::onnx)
target_compile_definitions(list_operators
  PRIVATE ONNXRUNTIME_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/onnxruntime_kernels.txt")

add_executable(list_options list_options.cpp)
target_link_libraries(list_options PRIVATE onnx2so_cli)

add_custom_target(pages
  COMMAND list_operators > ${PROJECT_SOURCE_DIR}/docs/operators.md
  COMMAND list_options > ${PROJECT_SOURCE_DIR}/docs/options.md)

add_executable(fit_gemm_costs fit_gemm_costs.cpp)
target_link_libraries(fit_gemm_costs PRIVATE onnx2so_codegen)
