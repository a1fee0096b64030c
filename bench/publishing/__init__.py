"""From stored measurements to the tables and the picture of the manual."""
