# conda-forge lacks netron and has old builds of onnx-ir and pygraphviz, so pip installs the packages.
name: onnx-rewrite-explorer
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
