"""Stand-ins for the large encoders, which tests/integration/test_retrieval.py runs for real."""

from orchestra_agents.retrieval import DEFAULT_EMBEDDER
from orchestra_agents.router.views import word_vectors
from orchestra_engine import encoders


class Recording:
    def __init__(self, name, embed):
        self.name = name
        self.passages = []
        self.function = embed

    async def load(self):
        pass

    async def embed(self, texts, *, role="passage"):
        if role == "passage":
            self.passages += texts
        return await self.function(texts)

    async def score(self, pairs):
        await self.function([])
        return [{"entailment": -1.0, "neutral": 1.0, "contradiction": -1.0} for _ in pairs]


class Encoders(dict):
    """By name. The default embedder is real; any other hashes words, or finds pairs neutral."""

    def __init__(self, monkeypatch, cache_dir):
        async def by_words(texts):
            return word_vectors(texts)

        self._by_words = by_words
        real = encoders.load_encoder(DEFAULT_EMBEDDER)
        self[DEFAULT_EMBEDDER] = Recording(DEFAULT_EMBEDDER, real.embed)
        monkeypatch.setattr(encoders, "load_encoder", self.__getitem__)
        monkeypatch.setenv("ORCHESTRA_CACHE_DIR", str(cache_dir))

    def __missing__(self, name):
        return self.setdefault(name, Recording(name, self._by_words))
