"""The PyTorch front end. It only translates: the compiler is C++.

Each part may import from those above it in this list, and no modules import each other in a circle.

- common: dtypes, aliasing, and the values that stay in Python.
- symbolic: PyTorch's symbolic sizes and scalars.
- rules: how each ATen operator becomes IR.
- importing: decomposes an ATen graph, and walks it with the rules.
- running: calls a compiled graph.
- export: saves programs that need no PyTorch.
- generation: saves Hugging Face models with their KV caches.
- sharding: functions and modules on a mesh.
- backend: the entry point of ``torch.compile``.
"""

from tilestitch._torch_version import check_torch_version

check_torch_version()
