#!python
"""The `tilestitch` command of a self-contained wheel."""

from tilestitch.__main__ import main

main()
