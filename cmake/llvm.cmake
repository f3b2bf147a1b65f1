# The target onnx2so_llvm: LLVM and lld with their headers, which their own targets do not carry.

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})

add_library(onnx2so_llvm INTERFACE)
target_include_directories(onnx2so_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})

# The shared LLVM links in a moment, which suits development.
if(NOT ONNX2SO_STATIC_LLVM)
  target_link_libraries(onnx2so_llvm INTERFACE lldELF lldCommon LLVM)
  return()
endif()

# A package takes from the archives only what it calls. lld registers every target that LLVM was
# built with, so all but ours get functions that do nothing.
set(served X86 AArch64)
set(stubs "")
foreach(target IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT target IN_LIST served)
    foreach(part IN ITEMS TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT other_targets.c CONTENT "${stubs}")
add_library(onnx2so_other_targets STATIC ${CMAKE_CURRENT_BINARY_DIR}/other_targets.c)

llvm_map_components_to_libnames(components ${served} DTLTO LTO Option OrcJIT Passes)
list(APPEND components $<TARGET_FILE:lldELF> $<TARGET_FILE:lldCommon>)
target_link_libraries(onnx2so_llvm INTERFACE onnx2so_other_targets ${components})
find_library(ONNX2SO_ZLIB libz.a REQUIRED)
find_library(ONNX2SO_ZSTD libzstd.a REQUIRED)
set_target_properties(LLVMSupport PROPERTIES
  INTERFACE_LINK_LIBRARIES "rt;dl;pthread;LLVMDemangle;${ONNX2SO_ZLIB};${ONNX2SO_ZSTD}")
