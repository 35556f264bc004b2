from strokewise.services.triton.stage_model import TritonPythonModel  # noqa: F401
