"""Calls a compiled graph from PyTorch."""
