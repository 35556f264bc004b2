from strokewise.services.triton.classify_model import TritonPythonModel  # noqa: F401
