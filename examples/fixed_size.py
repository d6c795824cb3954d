"""Stores every document in the same number of vectors, however long it is, and retrieves through LangChain.

pip install ".[langchain]"
python examples/fixed_size.py
"""

from tempfile import TemporaryDirectory

from li_adapter import LateIndex
from li_adapter.langchain import LateRetriever

VECTORS = 16
NOTES = {
    "sourdough": "A sourdough starter is a culture of wild yeast and lactic acid bacteria. Feed it equal weights of "
    "flour and water each day, and bake with it when it has doubled and smells pleasantly sour.",
    "tides": "Tides rise and fall because the moon, and to a lesser degree the sun, pulls on the oceans. When the two "
    "line up, at new and full moon, their pulls add and the range is greatest.",
    "puncture": "To mend a flat bicycle tyre, lever it off the rim and pump up the inner tube to find the hole. "
    "Roughen the rubber, spread the glue, wait until it is tacky, and press the patch on. Before you put the tube "
    "back, run a finger round the inside of the tyre, since the thorn is often still there.",
    "bees": "A honey bee that has found flowers dances on the comb. The angle of her run gives their bearing from the "
    "sun, and its length tells the other foragers how far they must fly.",
}
QUESTIONS = {
    "how do I fix a hole in my bike's inner tube?": "puncture",
    "what makes the sea level change twice a day?": "tides",
    "how do insects tell each other where food is?": "bees",
}

# Without fixed_only, the 16 vectors would only find candidates, and all the tokens would be kept to rerank them.
with TemporaryDirectory() as folder, LateIndex.create(folder, "notes", fixed=VECTORS, fixed_only=True) as index:
    index.add(list(NOTES), texts=list(NOTES.values()))
    for id, text in NOTES.items():
        print(f"{id:10} {len(text.split()):3} words -> {len(index.reconstruct(id))} vectors")

    retriever = LateRetriever(index=index, k=1)
    for question, answer in QUESTIONS.items():
        [document] = retriever.invoke(question)
        print(f"\n{question}\n  {document.page_content}")
        assert document.page_content == NOTES[answer]
