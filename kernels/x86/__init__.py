"""The CPU engine's int8 kernels, which LLVM compiles for x86-64. They never import torch."""
