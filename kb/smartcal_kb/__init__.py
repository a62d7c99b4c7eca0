"""The knowledge base: schema, store, SQL views and snapshots."""
