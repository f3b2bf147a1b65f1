# Builds and checks the packages. For a tag it then publishes them.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # The checks need Debian's toolchain. The packages themselves come from conda-forge's.
    container: debian:12
    timeout-minutes: 180
    defaults:
      run:
        shell: bash
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates gcc git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
      - run: ./dev package --check
      - if: github.ref_type == 'tag'
        name: The tag is the version
        run: test -e "dist/onnx2so-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
      - name: PyPI does not take the tarball
        run: rm dist/*-linux-*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1
