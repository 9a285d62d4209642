"""`IntentlogVectorStore`: LangChain's standard suite, and what that leaves out."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from intentlog import InvalidRequest
from intentlog.integrations.langchain import IntentlogVectorStore

pytestmark = pytest.mark.slow


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, new_client):
        return IntentlogVectorStore("c", self.get_embeddings(), client=new_client())


class Counting(DeterministicFakeEmbedding):
    size: int = 8
    embedded: list[str]

    def embed_documents(self, texts):
        self.embedded += texts
        return super().embed_documents(texts)


@pytest.fixture
def store(new_client):
    return IntentlogVectorStore("c", Counting(embedded=[]), client=new_client())


async def test_only_a_changed_text_is_embedded_again(store):
    store.add_texts(["one", "two", "three"], ids=["a", "b", "c"])
    await store.aadd_texts(["one", "two", "3"], [{}, {"n": 2}, {}], ids=["a", "b", "c"])
    store.add_texts(["one"], ids=["a"])
    assert store.embeddings.embedded == ["one", "two", "three", "3"]
    assert [one.version for one in store.client.collection("c").versions()] == [1, 2, 2]


def test_a_search_filters_and_scores_by_cosine(store):
    store.add_texts(["one", "two"], [{"n": 1}, {"n": 2}], ids=["a", "b"], subject="ann")
    assert [one.id for one in store.similarity_search("one", filter={"n": {"$gt": 1}})] == ["b"]
    assert store.similarity_search("one", subject="bob") == []
    [(_, best), (_, other)] = store.similarity_search_with_score("one")
    a, b = store.embeddings.embed_documents(["one", "two"])
    dot = lambda x, y: sum(i * j for i, j in zip(x, y, strict=True))  # noqa: E731
    cosine = dot(a, b) / (dot(a, a) * dot(b, b)) ** 0.5
    assert (best, other) == pytest.approx((1, cosine), abs=0.02)
    close = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.95}
    )
    assert [one.id for one in close.invoke("two")] == ["b"]


async def test_with_no_embedding_the_service_searches(new_client):
    client, text = new_client(), "Other words. " * 400 + "Parental leave is twenty weeks."
    store = IntentlogVectorStore.from_texts([text, "Pay."], ids=["a", "b"], client=client)
    assert await store.asimilarity_search("parental leave", 1) == [Document(text, id="a")]
    [found] = IntentlogVectorStore(client=client, passages=True).similarity_search("parental", 1)
    assert "Parental" in found.page_content and len(found.page_content) < len(text)


def test_langchains_indexing_keeps_it_up_to_date(store):
    records = InMemoryRecordManager("c")
    for texts in (["one", "two"], ["two", "three"]):
        index(map(Document, texts), records, store, cleanup="full", key_encoder="sha256")
    assert {one.page_content for one in store.similarity_search("one")} == {"two", "three"}


def test_a_call_that_could_lose_data_is_refused(store):
    store.add_texts(["first", "last"], ids=["a", "a"])
    for call in (store.delete, lambda: store.delete("a"), lambda: store.add_texts(["x"], ids=[])):
        with pytest.raises(InvalidRequest):
            call()
    with pytest.raises(TypeError, match="where"):
        store.similarity_search("last", where={"n": 1})
    with pytest.raises(TypeError, match="subjet"):
        store.add_texts(["x"], subjet="ann")
    assert store.similarity_search("last") == [Document("last", id="a")]
