from tests.retrieval.conftest import ask, encoders

__all__ = ["ask", "encoders"]
