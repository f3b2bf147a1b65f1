# What a wheel and a tarball hold. The command and the Python extension find LLVM and the other
# shared libraries that they need in lib/onnx2so/lib, so a machine needs only glibc and libstdc++.
#
#   component     in the tarball      in the wheel
#   tool          the root            onnx2so/
#   development   the root
#   python                            onnx2so/

set(root ".")
if(SKBUILD)
  set(root onnx2so)
endif()

# Debian's LLVM looks for what it needs in ../lib, and ignores the program's path.
set(bundle lib/onnx2so/lib)
set_target_properties(onnx2so PROPERTIES INSTALL_RPATH $ORIGIN/../${bundle})
target_link_options(onnx2so PRIVATE LINKER:--disable-new-dtags)
set_target_properties(onnx2so_provider PROPERTIES INSTALL_RPATH $ORIGIN/../${bundle})
target_link_options(onnx2so_provider PRIVATE LINKER:--disable-new-dtags)
if(ONNX2SO_PYTHON)
  set_target_properties(_compiler PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/${bundle}")
  target_link_options(_compiler PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS _compiler _runtime DESTINATION onnx2so COMPONENT python)
endif()

install(TARGETS onnx2so DESTINATION ${root}/bin COMPONENT tool)
install(TARGETS onnx2so_provider DESTINATION ${root}/lib COMPONENT tool)
install(FILES LICENSE DESTINATION ${root}/share/doc/onnx2so COMPONENT tool)
install(DIRECTORY ${re2_DIR}/../../../share/doc/re2 DESTINATION ${root}/share/doc/onnx2so
  COMPONENT tool)
install(CODE "
  set(program \"$<TARGET_FILE:onnx2so>\")
  set(root \"\${CMAKE_INSTALL_PREFIX}/${root}\")
  set(bundle ${bundle})
  include(\"${CMAKE_CURRENT_LIST_DIR}/bundle.cmake\")"
  COMPONENT tool)

set(archives ONNX::onnx ONNX::onnx_proto re2::re2 lldELF lldCommon)
foreach(folder IN ITEMS support ir frontend optimizer codegen driver loader runtime)
  list(APPEND archives onnx2so_${folder})
endforeach()
list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")
install(FILES ${archives} DESTINATION lib/onnx2so COMPONENT development)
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
