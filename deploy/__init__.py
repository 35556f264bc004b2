"""The Triton server's model repository."""
