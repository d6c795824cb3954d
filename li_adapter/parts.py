"""The collaborators of one open index."""

import threading

from li_adapter.arrays import Floats
from li_adapter.content import Content, encode_contents
from li_adapter.encoders.base import Encoder
from li_adapter.errors import InputError
from li_adapter.ingest.writer import Writer
from li_adapter.inputs import as_count
from li_adapter.parallel import Workers
from li_adapter.reduction import Reducer
from li_adapter.settings import ModelName, RuntimeOptions, new_encoder
from li_adapter.source import FreshRows, SourceDocuments
from li_adapter.stored.catalog import Catalog
from li_adapter.stores.base import Database


class Parts:
    def __init__(
        self, database: Database, catalog: Catalog, options: RuntimeOptions, model: ModelName | Encoder | None = None
    ) -> None:
        """`model` is the index's encoder if it is loaded already, or another place to load it from."""
        self.database = database
        self.catalog = catalog
        self.tokens = catalog.collection
        self.options = options
        self.shows_progress = bool(options.get("progress"))
        threads = options.get("threads")
        self.workers = Workers(
            None if threads is None else as_count(threads, "threads", most=4096), options.get("device")
        )
        self.reducer = Reducer(catalog)
        self.writer = Writer(catalog, self.workers, self.reducer.multivector)
        self._model = model
        self._lock = threading.Lock()
        spec, attachment = catalog.manifest.model, catalog.manifest.source
        self.reads_images = spec is not None and spec.kind == "pages"
        self.source: SourceDocuments | None = None
        if attachment:
            documents = database.open(attachment.collection)
            self.source = SourceDocuments(documents, attachment.field, self.reads_images, options.get("image_folder"))
        self.fresh_rows = FreshRows(self.stored_rows)

    @property
    def encoder(self) -> Encoder:
        """Loaded on first use, so that searching with one's own vectors needs no model."""
        with self._lock:
            if not isinstance(self._model, Encoder):
                if (spec := self.catalog.manifest.model) is None:
                    raise InputError("This index has no model. Pass vectors, or create an index with model=.")
                device, threads = self.options.get("device"), self.options.get("threads")
                self._model = new_encoder(self._model or spec.name, {"device": device, "threads": threads}, spec)
            return self._model

    def successor(self, catalog: Catalog) -> Parts:
        """The parts of the index that has replaced this one. The encoder carries over if the model does."""
        same_model = catalog.manifest.model == self.catalog.manifest.model
        return Parts(self.database, catalog, self.options, self._model if same_model else None)

    def stored_rows(self, content: Content) -> Floats:
        return self.reducer.stored_rows(encode_contents(self.encoder, [content])[0].rows)
