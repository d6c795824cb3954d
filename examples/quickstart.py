"""Creates an index in a folder, then searches, filters and explains."""

from tempfile import TemporaryDirectory

from rich import print as show

from li_adapter import LateIndex

NOTES = {
    "sencha": ("Japan", "Sencha is a green tea that is steamed soon after picking."),
    "matcha": ("Japan", "Matcha is shade-grown tea, ground to a powder and whisked into hot water."),
    "assam": ("India", "Assam is a malty black tea, strong enough to take milk."),
    "lapsang": ("China", "Lapsang souchong is a black tea, dried over burning pine for a smoky flavour."),
    "longjing": ("China", "Longjing is a green tea, pressed flat by hand in a hot wok."),
}

with TemporaryDirectory() as folder, LateIndex.create(folder, "teas", filter_fields=["country"]) as index:
    index.add(
        ids=list(NOTES),
        texts=[text for _, text in NOTES.values()],
        payloads=[{"country": country} for country, _ in NOTES.values()],
    )

    for hit in index.search("Which tea tastes of smoke?", k=2):
        print(f"{hit.relevance:.2f} {hit.id}: {hit.text}")

    from_china = {"must": [{"key": "country", "match": {"value": "China"}}]}
    best = index.search("green tea", k=1, filter=from_china)[0]
    print(f"\nA green tea from China: {best.id}\n")

    show(index.explain("Which tea tastes of smoke?", "lapsang"))
