<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="onnx2so zoo" tests="4" failures="0" errors="0" skipped="1">
  <testcase classname="zoo" name="models/stream" time="1.149"></testcase>
  <testcase classname="zoo" name="models/tour" time="0.912"></testcase>
  <testcase classname="zoo" name="models/unsupported" time="0.000"><skipped message="it needs an operator of its own"/></testcase>
  <testcase classname="zoo" name="tour-3" time="0.344"></testcase>
</testsuite>
