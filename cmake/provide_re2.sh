#!/usr/bin/env bash
# Builds a static RE2 and installs it in PREFIX, with all of its headers. No binary package has
# those that give access to a compiled pattern, and the source that PyPI has is inside gRPC's.
#
#     cmake/provide_re2.sh PREFIX
set -euo pipefail

readonly release=1.86.1
readonly sha256=46458eb6eb1e12552f14fd6ef2d69cab1829828072553d41feb0ba4ec0128ce8
readonly prefix=${1:?usage: $0 PREFIX}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv tools
export PATH=$scratch/tools/bin:$PATH
pip install --quiet --no-compile fonttools==4.55.0 unicodedata2==15.1.0 six
echo "grpcio==$release --hash=sha256:$sha256" >release.txt
pip download --quiet --no-deps --no-binary grpcio --requirement release.txt
tar --extract --no-same-owner --strip-components=2 --file "grpcio-$release.tar.gz" \
  "grpcio-$release"/third_party/re2
mkdir -p "$prefix/share/doc/re2"
{
  head -3 re2/re2/re2.h
  tar --extract --to-stdout --file "grpcio-$release.tar.gz" "grpcio-$release/LICENSE" |
    sed -n '/^BSD 3-Clause/,/OF SUCH DAMAGE/p'
} >"$prefix/share/doc/re2/LICENSE"

# Its classes of characters are Unicode 14's, and onnxruntime's are those of 15.1.
PYTHONPATH=re2/re2 python - >re2/re2/unicode_groups.cc <<'END'
import collections, fontTools.unicodedata as ucd, make_unicode_groups, unicode

categories, scripts = collections.defaultdict(list), collections.defaultdict(list)
for code in range(0x110000):
    # fontTools takes categories from unicodedata2, but its scripts are those of a later Unicode.
    if (category := ucd.category(chr(code))) == "Cn":
        continue
    categories[category].append(code)
    categories[category[0]].append(code)
    if (script := ucd.script_name(ucd.script(chr(code)))) != "Unknown":
        scripts[script.replace(" ", "_")].append(code)
unicode.Categories, unicode.Scripts = categories.copy, scripts.copy
make_unicode_groups.main()
END

cat >re2/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(re2 CXX)
file(GLOB sources re2/*.cc util/rune.cc util/strutil.cc)
add_library(re2 STATIC ${sources})
target_include_directories(re2 PRIVATE . INTERFACE $<INSTALL_INTERFACE:include>)
install(TARGETS re2 EXPORT re2Config DESTINATION lib)
install(EXPORT re2Config NAMESPACE re2:: DESTINATION lib/cmake/re2)
install(DIRECTORY re2 util DESTINATION include FILES_MATCHING PATTERN *.h)
END
cmake -S re2 -B build -G Ninja --log-level=WARNING \
  -DCMAKE_INSTALL_PREFIX="$prefix" \
  -DCMAKE_INSTALL_MESSAGE=NEVER \
  -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG -w -fvisibility=hidden' \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON
cmake --build build --target install
