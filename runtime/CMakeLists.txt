set(freestanding -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti)

# The runtime as a library of the host, for its own tests, the lint and the interpreter's GPU.
onnx2so_add_library(runtime)
target_compile_options(onnx2so_runtime PRIVATE ${freestanding})

# The runtime as the compiler embeds it: one object file for each architecture. The target
# onnx2so_runtime_embedded offers each, and the public header, as the bytes of an array in
# "runtime/NAME.inc".
onnx2so_find_sources(sources)
list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT runtime.cpp CONTENT "${includes}")

find_program(ONNX2SO_CLANG clang++ HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

function(onnx2so_embed file output)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${file} -DOUTPUT=${output} -P ${script}
    DEPENDS ${file} ${script}
    VERBATIM)
  target_sources(onnx2so_runtime_embedded PRIVATE ${output})
endfunction()

# Its loops walk short tables, so longer code for them would only swell every library. It inlines as
# -O2 does, since each function costs a name and an unwind table, which frame pointers keep short.
set(compact -Oz -mllvm -inline-threshold=225 -fno-omit-frame-pointer)
set(flags_x86_64 -march=x86-64)
set(flags_aarch64 -march=armv8-a -mno-outline-atomics)

# Compiles `source` into FOLDER/ARCHITECTURE.inc under the build's root. Further flags may follow.
function(onnx2so_embed_objects source folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  foreach(architecture x86_64 aarch64)
    set(stem ${PROJECT_BINARY_DIR}/${folder}/${architecture})
    add_custom_command(OUTPUT ${stem}.o
      COMMAND ${ONNX2SO_CLANG} --target=${architecture}-linux-gnu ${flags_${architecture}} ${ARGN}
        -std=c++20 -fPIC ${freestanding} -fno-stack-protector -fasynchronous-unwind-tables
        -fvisibility=hidden -ffunction-sections -fdata-sections ${compact}
        -I${PROJECT_SOURCE_DIR} -MD -MF ${stem}.d -c ${source} -o ${stem}.o
      DEPENDS ${source}
      DEPFILE ${stem}.d
      VERBATIM)
    onnx2so_embed(${stem}.o ${stem}.inc)
  endforeach()
endfunction()

add_library(onnx2so_runtime_embedded INTERFACE)
target_include_directories(onnx2so_runtime_embedded INTERFACE ${PROJECT_BINARY_DIR})
onnx2so_embed(${CMAKE_CURRENT_SOURCE_DIR}/onnx2so.h ${CMAKE_CURRENT_BINARY_DIR}/header.inc)
onnx2so_embed_objects(${CMAKE_CURRENT_BINARY_DIR}/runtime.cpp runtime)

# The text that precedes the GPU's kernels.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/codegen/cuda)
foreach(stem IN ITEMS codegen/cuda/device codegen/cuda/arithmetic)
  onnx2so_embed(${PROJECT_SOURCE_DIR}/${stem}.cuh ${PROJECT_BINARY_DIR}/${stem}.inc)
endforeach()

# The run-time part of each outside back end, which may include the headers of its library.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/codegen/offload/*/runtime.cpp)
list(TRANSFORM ONNX2SO_OFFLOAD_INCLUDE_DIRS PREPEND -idirafter OUTPUT_VARIABLE outside_headers)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  onnx2so_embed_objects(${PROJECT_SOURCE_DIR}/${part} ${folder} ${outside_headers})
endforeach()
