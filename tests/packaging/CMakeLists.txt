# The examples are a project of their own. They are listed here so that the lint has their flags.
set(model ${PROJECT_SOURCE_DIR}/models/demo/digits.onnx)
add_custom_command(OUTPUT digits.h COMMAND onnx2so ${model} DEPENDS onnx2so ${model})
add_custom_target(example_header DEPENDS digits.h)

file(GLOB sources ${PROJECT_SOURCE_DIR}/examples/*/*.cpp)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(examples SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(examples PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(examples PRIVATE onnx2so_driver)
add_dependencies(examples example_header)
