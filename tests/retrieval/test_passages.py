import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import InputError, Orchestra
from orchestra.tools import PassageLookup, PassageLookupInput
from orchestra_agents.retrieval import DEFAULT_EMBEDDER, store
from orchestra_agents.retrieval.passages import PASSAGE_CHARACTERS, split
from orchestra_agents.retrieval.text import without_values
from orchestra_engine.errors import ModelLoadError

pytestmark = pytest.mark.anyio

DOCUMENTS = {
    "refunds.md": "Opening hours are nine to five. " * 21 + "\n\nMoney is returned within 14 days.",
    "shipping.md": "Parcels leave the warehouse on Mondays.",
}


async def test_a_passage_is_found_by_meaning_and_points_into_its_document(ask):
    found = await ask(PassageLookup(DOCUMENTS), PassageLookupInput(query="When is my refund?", k=1))
    [passage] = found.passages
    assert (passage.text, found.rung) == ("Money is returned within 14 days.", "encoder")
    assert DOCUMENTS[passage.source][passage.start :] == passage.text


async def test_without_encoders_words_are_matched_and_it_says_so(ask):
    found = await ask(PassageLookup(DOCUMENTS), "parcel", encoders=False)
    assert [passage.source for passage in found.passages] == ["shipping.md"]
    assert "Only words" in found.notes[0]


async def test_only_changed_text_is_embedded_again(ask, encoders):
    lookup = PassageLookup(DOCUMENTS)
    await ask(lookup, "parcels")
    encoders[DEFAULT_EMBEDDER].passages.clear()
    lookup.add("shipping.md", "Parcels leave on Fridays.")
    lookup.remove("refunds.md")
    assert [p.text for p in (await ask(lookup, "parcels")).passages] == [
        "Parcels leave on Fridays."
    ]
    await ask(PassageLookup(DOCUMENTS), "parcels")  # from the disk
    assert encoders[DEFAULT_EMBEDDER].passages == ["Parcels leave on Fridays."]


async def test_a_burst_of_first_calls_indexes_once(encoders):
    async with Orchestra(None) as orchestra:
        await orchestra.map(PassageLookup(DOCUMENTS), ["parcels"] * 8)
    assert len(encoders[DEFAULT_EMBEDDER].passages) == 3


async def test_a_damaged_cache_only_stops_caching(ask, tmp_path, caplog):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / store.FILENAME).write_text("not a database" * 100)
    assert (await ask(PassageLookup(DOCUMENTS), "parcels")).passages[0].source == "shipping.md"
    assert caplog.text.count("not being cached") == 1


async def test_nothing_to_search_gives_no_passages(ask):
    assert (await ask(PassageLookup(), "anything")).passages == []
    assert (await ask(PassageLookup(DOCUMENTS), " ")).passages == []


@pytest.mark.parametrize("documents", [["a text"], {"a": b"bytes"}])
def test_wrong_documents_are_refused(documents):
    with pytest.raises(InputError, match="Give a"):
        PassageLookup(documents)


@given(st.lists(st.sampled_from(["word " * 30, ". ", "\n\n", "\n", "字" * 400]), max_size=20))
def test_splitting_loses_nothing_but_space(pieces):
    text = "".join(pieces)
    passages = list(split(text))
    assert all(text.startswith(p, at) and len(p) <= PASSAGE_CHARACTERS for at, p in passages)
    assert "".join("".join(p for _, p in passages).split()) == "".join(text.split())


async def test_offline_the_default_embedder_gives_way_to_words_and_a_named_one_does_not(
    ask, encoders
):
    async def fail(texts):
        raise ModelLoadError("No network.")

    encoders[DEFAULT_EMBEDDER].function = encoders["mine"].function = fail
    found = await ask(PassageLookup(DOCUMENTS), "parcel")
    assert found.passages[0].source == "shipping.md" and "No network." in found.notes[0]
    with pytest.raises(ModelLoadError):
        await ask(PassageLookup(DOCUMENTS, embedder="mine"), "parcel")


@pytest.mark.parametrize(
    ("query", "general"),
    [
        ('Post "the build is red" in C04OPS.', "Post text in X."),
        ("Open https://a.example/b, then mail bo@a.example", "Open URL, then mail email address"),
        ("Is docs/logo.png in ~/site or on team/web?", "Is png file in folder or on X?"),
        ("Show the last 5 commits on GitHub.", "Show the last 5 commits on GitHub."),
    ],
)
def test_values_give_way_to_their_kinds(query, general):
    assert without_values(query) == general
