"""The knowledge base: schema, store, SQL views and snapshots."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the records and the errors do not import SQLAlchemy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
