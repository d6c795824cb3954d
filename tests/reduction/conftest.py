from tests.index.support import app, database, encoded  # noqa: F401
