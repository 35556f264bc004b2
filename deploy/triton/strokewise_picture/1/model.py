from strokewise.services.triton.picture_model import TritonPythonModel  # noqa: F401
