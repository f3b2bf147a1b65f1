# How every target of the project is compiled and linked.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The static libraries also go into shared ones, where nothing may take the place of their symbols.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-fno-semantic-interposition)

# Without a build type: optimised, with assertions, and without debug information, which doubles
# the time and the space that a build takes.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()

# Designated initialisers leave out the fields whose default is wanted.
add_compile_options(-Wall -Wextra -Wno-missing-designated-field-initializers)
# In libstdc++ 12, std::stable_sort calls a function that the same library deprecates.
add_compile_options(-Wno-deprecated-declarations)
if(ONNX2SO_WERROR)
  add_compile_options(-Werror)
endif()
if(ONNX2SO_FUZZ)
  add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address -D_GLIBCXX_ASSERTIONS)
endif()
# LLVM has no run-time type information, which the checks of virtual and indirect calls need.
if(ONNX2SO_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
  add_compile_options(-O1 ${sanitizers} -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()
add_link_options(-pthread LINKER:--as-needed)
