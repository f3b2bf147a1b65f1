# What a wheel and a tarball hold. The shared libraries that the compiler needs are in
# lib/onnx2so/lib, so a machine needs only glibc and libstdc++.
#
#   component     in the tarball      in the wheel
#   tool          the root            onnx2so_compiler/
#   development   the root
#   python                            onnx2so/ and onnx2so_compiler/

# The older kind of search path also serves what those libraries need in turn. Debian's LLVM
# ignores it, and looks in ../lib.
function(onnx2so_install target destination component path_to_lib)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "$ORIGIN/${path_to_lib};$ORIGIN/${path_to_lib}/onnx2so/lib")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${target} DESTINATION ${destination} COMPONENT ${component})
endfunction()

onnx2so_install(onnx2so bin tool ../lib)
onnx2so_install(onnx2so_compiler lib tool .)
onnx2so_install(plugin lib tool .)
if(SKBUILD)
  onnx2so_install(_compiler . python lib)
  install(TARGETS _runtime DESTINATION ../onnx2so COMPONENT python)
  install(DIRECTORY python/onnx2so python/onnx2so_compiler DESTINATION .. COMPONENT python
    PATTERN __pycache__ EXCLUDE)
endif()

install(FILES LICENSE DESTINATION share/doc/onnx2so COMPONENT tool)
install(DIRECTORY ${re2_DIR}/../../../share/doc/re2 DESTINATION share/doc/onnx2so COMPONENT tool)
if(ONNX2SO_LICENCES)
  install(DIRECTORY ${ONNX2SO_LICENCES}/ DESTINATION share/doc/onnx2so COMPONENT tool)
endif()
install(CODE "
  set(program \"$<TARGET_FILE:onnx2so>\")
  include(\"${CMAKE_CURRENT_LIST_DIR}/bundle.cmake\")"
  COMPONENT tool)

install(DIRECTORY ir optimizer DESTINATION include/onnx2so COMPONENT development
  FILES_MATCHING PATTERN *.h)
install(FILES frontend/importer.h DESTINATION include/onnx2so/frontend COMPONENT development)
install(FILES codegen/library/served_cpus.h DESTINATION include/onnx2so/codegen/library
  COMPONENT development)
install(FILES driver/compile.h driver/error.h driver/files.h
  DESTINATION include/onnx2so/driver COMPONENT development)
install(FILES runtime/onnx2so.h runtime/onnx2so.hpp DESTINATION include COMPONENT development)

configure_file(cmake/onnx2so.pc.in onnx2so.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/onnx2so.pc DESTINATION lib/pkgconfig COMPONENT development)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(onnx2soConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/onnx2soConfig.cmake ${PROJECT_BINARY_DIR}/onnx2soConfigVersion.cmake
  DESTINATION lib/cmake/onnx2so COMPONENT development)
