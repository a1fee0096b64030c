"""Functions and modules that run on a mesh."""
