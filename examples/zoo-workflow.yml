# Converts the models under models/ in four shards. Copy this to .github/workflows/zoo.yml. To use
# wheels that `./dev package` built, set the repository variable ONNX2SO_WHEELS to where they are.
# Make the baseline, and take an intended change into it, from the artifact `report`:
#     onnx2so accept report.json --baseline zoo-baseline.json
name: zoo
on: [push, pull_request]
env:
  PIP_FIND_LINKS: ${{ vars.ONNX2SO_WHEELS }}

jobs:
  convert:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install onnx2so
      - uses: actions/cache@v4
        with:
          path: ~/.cache/onnx2so
          key: zoo-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: zoo-${{ matrix.shard }}-
      # Failed models are status 1, which the job `report` judges.
      - run: >-
          onnx2so zoo models -o out --shard ${{ matrix.shard }}/4 --cpu portable --cache-size 2
          ${{ hashFiles('zoo-baseline.json') && '--baseline zoo-baseline.json --max-slowdown 1.2' }}
          || [ $? = 1 ]
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: out

  report:
    needs: convert
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install onnx2so
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
      - run: onnx2so merge shard-*/report.json -o out
      - if: always()
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: out
