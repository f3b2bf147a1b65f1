#!/usr/bin/env bash
# Installs from conda-forge, in PREFIX, all that the build needs. What is built with
# PREFIX/toolchain.cmake runs wherever a manylinux_2_28 wheel does.
#
#     cmake/provide_toolchain.sh PREFIX
set -euo pipefail

readonly prefix=${1:?usage: $0 PREFIX}
here=$(dirname "${BASH_SOURCE[0]}")
platform=linux-$(uname -m | sed s/x86_64/64/)

if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
  echo "The toolchain comes from conda-forge: put micromamba, mamba or conda on the PATH." >&2
  exit 1
fi
create() {
  "$conda" create --yes --override-channels -c conda-forge --prefix "$prefix/$1" "${@:2}" >/dev/null
}

# The C++ headers are those of Debian 12, so that one set of warnings holds.
create tools {clangxx,lld,llvmdev}=22.1.0 "sysroot_$platform=2.28" \
  {libgcc,libstdcxx}-devel_"$platform=12" ccache cmake ninja patchelf python=3.12 zlib zstd-static

# Packages hold these shared libraries, so they are releases that use no more of libstdc++ than
# GCC 7 had.
create libraries boost-cpp=1.78 fmt=9.1 libprotobuf=3.18.3 libutf8proc=2.8 nlohmann_json=3 \
  onednn=2 rapidjson

# As in manylinux's own compiler, what that libstdc++ lacks comes from a later one's archive.
create oldest {libgcc,libstdcxx}-ng=7.5.0 "libstdcxx-devel_$platform=14"
archives=("$prefix"/oldest/lib/gcc/*/*/libstdc++.a)
mkdir -p "$prefix/link"
echo "INPUT(\"$prefix/oldest/lib/libstdc++.so.6\" \"${archives[0]}\")" >"$prefix/link/libstdc++.so"
echo "INPUT(\"$prefix/oldest/lib/libgcc_s.so.1\" -lgcc)" >"$prefix/link/libgcc_s.so"
cp "$here/toolchain.cmake" "$prefix"

# An environment leaves the licences in conda's cache.
"$prefix/tools/bin/python" - "$prefix" <<'END'
import json, pathlib, shutil, sys

prefix = pathlib.Path(sys.argv[1])
shipped = "boost-cpp fmt libprotobuf libutf8proc lld llvmdev nlohmann_json rapidjson zlib zstd"
for record in prefix.glob("*/conda-meta/*.json"):
    package = json.loads(record.read_text())
    if package["name"] in shipped.split():
        licences = pathlib.Path(package["link"]["source"], "info/licenses")
        shutil.copytree(licences, prefix / "licences" / package["name"], dirs_exist_ok=True)
END
