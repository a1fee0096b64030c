"""What both translating a graph and calling it need to know of PyTorch."""
