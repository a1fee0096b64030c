"""Saves a Hugging Face model as a generator, with no code for any one architecture."""
