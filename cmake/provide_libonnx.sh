#!/usr/bin/env bash
# Builds a static libonnx from ONNX's source release on PyPI and installs it in PREFIX.
# Debian's own libonnx stops at opset 17, which is too old.
#
#     cmake/provide_libonnx.sh PREFIX
set -euo pipefail

readonly release=1.24.0
readonly sha256=71c1e22aaca5228f64475bdc6b0ae95b71156967fcc0a0792df23ec186d46350
readonly prefix=${1:?usage: $0 PREFIX}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# ONNX needs a newer CMake than Debian 12 has, and pip needs ONNX's build back end to read the
# release's metadata.
"${PYTHON:-python3}" -m venv tools
export PATH=$scratch/tools/bin:$PATH
pip install --quiet --no-compile 'cmake>=3.26,<5' 'scikit-build-core>=0.11' 'setuptools>=77'
echo "onnx==$release --hash=sha256:$sha256" >release.txt
pip download --quiet --no-deps --no-binary onnx --no-build-isolation --requirement release.txt
tar --extract --no-same-owner --file "onnx-$release.tar.gz"

cmake -S "onnx-$release" -B build -G Ninja --log-level=WARNING \
  -DCMAKE_INSTALL_PREFIX="$prefix" \
  -DCMAKE_INSTALL_LIBDIR=lib \
  -DCMAKE_INSTALL_MESSAGE=NEVER \
  -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG -ffunction-sections -fdata-sections' \
  -DCMAKE_CXX_SCAN_FOR_MODULES=OFF \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
  -DONNX_GEN_PB_TYPE_STUBS=OFF \
  -DONNX_USE_PROTOBUF_SHARED_LIBS=ON \
  -DONNX_USE_UNITY_BUILD=ON
cmake --build build --target install
