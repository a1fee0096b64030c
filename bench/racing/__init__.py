"""The race. `referee` runs it, and each contender is a `runner` in a process of its own."""
