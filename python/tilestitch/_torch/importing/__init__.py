"""Decomposes an ATen graph and translates it into the IR."""
