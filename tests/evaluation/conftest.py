from tests.retrieval.conftest import encoders
from tests.teaching.conftest import taught

__all__ = ["encoders", "taught"]
