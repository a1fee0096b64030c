"""The survey. `families` draws problems, `trial` times one, and `summary` ranks them."""
