# Under pip nothing has installed what the build needs, so one error names all that is missing.
if(NOT SKBUILD OR CMAKE_TOOLCHAIN_FILE)
  return()
endif()

# Each of Debian's packages, with a program or a header that it brings.
set(prerequisites
  clang-22=clang++-22 libboost-program-options-dev=boost/program_options.hpp
  libdnnl-dev=oneapi/dnnl/dnnl.h libfmt-dev=fmt/core.h liblld-22-dev=lld/Common/Driver.h
  libprotobuf-dev=google/protobuf/message.h libutf8proc-dev=utf8proc.h libzstd-dev=zstd.h
  llvm-22-dev=llvm/IR/Module.h nlohmann-json3-dev=nlohmann/json.hpp protobuf-compiler=protoc
  rapidjson-dev=rapidjson/reader.h zlib1g-dev=zlib.h)
set(missing)
foreach(prerequisite IN LISTS prerequisites)
  string(REGEX MATCH "(.*)=(.*)" parts ${prerequisite})
  unset(found)
  find_file(found ${CMAKE_MATCH_2} HINTS /usr/lib/llvm-22/include NO_CACHE)
  if(NOT found)
    list(APPEND missing ${CMAKE_MATCH_1})
  endif()
endforeach()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Building onnx2so needs more. On Debian 12:\n  apt-get install ${missing}")
endif()
