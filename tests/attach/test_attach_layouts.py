"""Finding the text in the payloads that frameworks write."""

import json

import pytest

from li_adapter.errors import InputError
from tests.index.support import ids_of

TEXTS = ["oak trees grow in the forest", "tea is made with boiling water", "ships sail on the open sea"]
ABSTRACT = "a long abstract in the metadata " * 9


def node(**content):
    return json.dumps({"id_": "a node", "metadata": {"abstract": ABSTRACT}, **content})


LAYOUTS = {
    "langchain": lambda text: {"page_content": text, "metadata": {"abstract": ABSTRACT}},
    "llamaindex": lambda text: {"_node_content": node(text=text), "doc_id": "d", "abstract": ABSTRACT},
    "llamaindex-resource": lambda text: {"_node_content": node(text_resource={"text": text})},
    "llamaindex-beside": lambda text: {"_node_content": node(text=""), "text": text},
    "haystack": lambda text: {"id": "ab12", "content": text, "meta": {"abstract": ABSTRACT}, "blob": None},
    "plain": lambda text: {"text": text, "title": "a title", "url": "https://example.org/" + "x" * 99},
    "nested": lambda text: {"body": {"en": text}, "title": "a b"},
    "odd-key": lambda text: {"the body.en": text},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_text_is_found(app, layout):
    app.upsert(dict(enumerate(map(layout, TEXTS))))
    [hit] = app.attach(None).search("boiling water", 1)
    assert (hit.id, hit.text, hit.payload) == (1, TEXTS[1], layout(TEXTS[1]))


def test_users_text_under_another_key(app):
    with pytest.raises(InputError, match="is empty"):
        app.attach(None)
    app.upsert({id: {"body": {"en": text, "de": text[::-1]}} for id, text in enumerate(TEXTS)})
    for field, message in ((None, "ambiguous"), ("page_content", "under 'page_content'"), ("body", "under 'body'")):
        with pytest.raises(InputError, match=rf"{message}.*likely fields.*'body\.en'"):
            app.attach(field)
    assert not app.database.exists(f"{app.name}__li")
    assert ids_of(app.attach("body.en").search("boiling water", 1)) == [1]


@pytest.mark.filterwarnings("ignore:300 documents were skipped")
def test_a_named_field_need_not_be_in_the_first_documents(app):
    app.upsert({id: {"other": "a b"} for id in range(300)} | {300: {"summary": TEXTS[0]}})
    assert ids_of(app.attach("summary").search("oak")) == [300]
