"""What the knowledge base raises."""


class KnowledgeBaseError(Exception):
    """The knowledge base cannot do what was asked; the message says why and holds no password."""
