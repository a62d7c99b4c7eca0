"""Data sources, base classifiers and the Ray build that fills the knowledge base."""
