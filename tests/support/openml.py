"""A loopback server that speaks the part of OpenML's REST protocol that a build uses."""

import hashlib
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_NAMESPACE = 'xmlns:oml="http://openml.org/openml"'
_BAD_GATEWAY = "<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>"


def _encoded(body):
    return body.encode() if isinstance(body, str) else body


def _xml(root, fields):
    inner = "".join(f"<oml:{name}>{value}</oml:{name}>" for name, value in fields.items())
    return f"<oml:{root} {_NAMESPACE}>{inner}</oml:{root}>"


class OpenML(ThreadingHTTPServer):
    """``faults[path]`` lists what befalls the next requests for it: "502", "stall" or "corrupt"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.root}/api/v1/xml"
        self.pages, self.faults, self.requests = {}, defaultdict(list), []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add_dataset(self, number, arff, parquet=None, **fields):
        """``arff`` is text or bytes. Without ``parquet``, its address is advertised but leads nowhere."""
        self.pages[f"/data/v1/download/{number}"] = arff = _encoded(arff)
        self.pages[f"/datasets/{number}/dataset.pq"] = parquet
        description = {
            "id": number,
            "name": f"Set-{number}",
            "version": 1,
            "format": "ARFF",
            "url": f"{self.root}/data/v1/download/{number}",
            "parquet_url": f"{self.root}/datasets/{number}/dataset.pq",
            "default_target_attribute": "class",
            "md5_checksum": hashlib.md5(arff).hexdigest(),
        }
        self.pages[f"/api/v1/xml/data/{number}"] = _xml("data_set_description", description | fields)

    def add_suite(self, number, members):
        about = {"id": number, "main_entity_type": "task", "name": "suite", "description": "-"}
        about |= {"status": "active", "creation_date": "2020-01-01T00:00:00", "creator": 1}
        about["data"] = "".join(f"<oml:data_id>{member}</oml:data_id>" for member in members)
        about["tasks"] = "".join(f"<oml:task_id>{member}</oml:task_id>" for member in members)
        self.pages[f"/api/v1/xml/study/{number}"] = _xml("study", about)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults[self.path].pop(0) if server.faults[self.path] else None
        status, body = 200, server.pages.get(self.path)
        if fault == "502":
            status, body = 502, _BAD_GATEWAY
        elif body is None:
            status, body = 412, _xml("error", {"code": 111, "message": "Unknown dataset"})
        elif fault == "corrupt":
            body = body[: len(body) // 2]
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(_encoded(body))))
        self.end_headers()
        if fault == "stall":
            server.closing.wait()
        else:
            self.wfile.write(_encoded(body))

    def log_message(self, *_):
        pass
