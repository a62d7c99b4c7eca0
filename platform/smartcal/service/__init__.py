"""The HTTP service and its client. Using the client imports nothing of the server."""

from smartcal.service._client import Client, ServiceError
from smartcal.service._messages import Job, MetaModelInfo

__all__ = ["Client", "Job", "MetaModelInfo", "ServiceError"]
