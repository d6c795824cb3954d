from tests.index.support import app, database, encoded, writes  # noqa: F401
