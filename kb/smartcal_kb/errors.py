"""What the knowledge base raises."""


class KnowledgeBaseError(Exception):
    """The knowledge base cannot do what was asked; the message says why and holds no password."""


class UnavailableError(KnowledgeBaseError):
    """The database cannot be reached, or is locked; the same call may succeed later."""


class NotFoundError(KnowledgeBaseError):
    """The knowledge base holds no such task, meta-model or job."""


class QueueFullError(KnowledgeBaseError):
    """No more jobs are taken until one has ended."""
