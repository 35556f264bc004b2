from strokewise.services.triton.loader_model import TritonPythonModel  # noqa: F401
