# The site's sidebar. A page that is missing here fails the build.
root: README
subtrees:
  - caption: Start here
    entries:
      - file: docs/install
      - file: docs/tutorial
      - file: docs/recipes
      - file: docs/python
      - file: docs/cpp
      - file: docs/c
      - file: docs/performance
  - caption: Guides
    entries:
      - file: docs/freezing
      - file: docs/saved
      - file: docs/onnx
      - file: docs/precision
      - file: docs/quantize
      - file: docs/quantized-models
      - file: docs/generation
      - file: docs/generate-in-pytorch
      - file: docs/padding
      - file: docs/attention
      - file: docs/experts
      - file: docs/tracing
      - file: docs/distributed
      - file: docs/processes
      - file: docs/cuda
      - file: docs/hopper
      - file: docs/tuning
      - file: docs/cache
  - caption: Reference
    entries:
      - file: docs/site/python
      - file: docs/site/cpp
      - file: docs/site/c
      - file: docs/command
      - file: docs/options
      - file: docs/operators
      - file: docs/numerics
      - file: docs/limits
      - file: docs/graph
      - file: docs/glossary
  - caption: For contributors
    entries:
      - file: docs/development
      - file: docs/walkthrough
      - file: docs/architecture
      - file: docs/passes
      - file: docs/cpu-kernels
      - file: docs/extending
      - file: docs/convolutions
      - file: docs/expansion
      - file: docs/benchmarks
      - file: docs/gpu-check
      - file: tests/released/README
      - file: tests/simulator/README
