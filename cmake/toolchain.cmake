# provide_toolchain.sh puts this file beside the environments that it makes.

set(tools ${CMAKE_CURRENT_LIST_DIR}/tools)
set(libraries ${CMAKE_CURRENT_LIST_DIR}/libraries)

set(CMAKE_C_COMPILER ${tools}/bin/clang)
set(CMAKE_CXX_COMPILER ${tools}/bin/clang++)
set(CMAKE_SYSROOT ${tools}/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu/sysroot)
list(PREPEND CMAKE_PREFIX_PATH ${libraries} ${tools})
set(CMAKE_IGNORE_PREFIX_PATH /usr /usr/local)

# conda's own flags would link with the newest libstdc++, and leave its folder in every program.
set(CMAKE_C_FLAGS_INIT "--no-default-config -ffunction-sections -fdata-sections")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
foreach(kind IN ITEMS EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
    "-fuse-ld=lld -L${CMAKE_CURRENT_LIST_DIR}/link -Wl,--gc-sections,--exclude-libs,libstdc++.a")
endforeach()

set(ONNX2SO_STATIC_LLVM ON)
set(ONNX2SO_LICENCES ${CMAKE_CURRENT_LIST_DIR}/licences)
