"""The gRPC gateway, its client, and the Triton server's backends."""
