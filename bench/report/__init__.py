"""Result files: describing the machine, reading them, comparing them and drawing them."""
