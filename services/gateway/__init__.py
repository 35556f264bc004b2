"""The gRPC server, with its dispatch, authentication, limits and health checks."""
