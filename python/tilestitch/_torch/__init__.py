"""The torch.compile backend. It only translates: the compiler is C++."""
