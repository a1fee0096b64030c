"""PyTorch's symbolic sizes and scalars, as the compiler's."""
