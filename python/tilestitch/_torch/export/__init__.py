"""Saves what ``torch.export`` captures as a program that needs no PyTorch."""
