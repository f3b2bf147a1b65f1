# Run by the installation. Copies the shared libraries that `program` needs into lib/onnx2so/lib,
# each under the name that it is asked for by.

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program} RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX conflicting
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
foreach(name IN LISTS conflicting_FILENAMES)
  list(GET conflicting_${name} 0 library)
  list(APPEND libraries ${library})
endforeach()
list(FILTER libraries EXCLUDE REGEX "/libonnx2so_compiler\\.so$")

foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/onnx2so/lib TYPE FILE RENAME ${name})
endforeach()
