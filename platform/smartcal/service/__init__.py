"""The HTTP service and its client. Using the client imports nothing of the server."""

from smartcal.service._client import Client
from smartcal.service._connection import ServiceError
from smartcal.service._messages import CalibratorInfo, Job, MetaModelInfo

__all__ = ["CalibratorInfo", "Client", "Job", "MetaModelInfo", "ServiceError"]
