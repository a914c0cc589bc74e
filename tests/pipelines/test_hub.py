"""hf://ORG/NAME, against a mock of the hub on this machine."""

import hashlib
import http.server
import json
import os
import re
import threading

import pytest

from pipelines.stand_ins import MODELS, photo_image
from support.suites import run_python

pytestmark = pytest.mark.host

COMMIT = "0" * 40
FILES = {path.name: path.read_bytes() for path in (MODELS / "classifier").iterdir()}


class Hub(http.server.BaseHTTPRequestHandler):
    """It has one model, org/pets."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path, body = self.path.partition("?")[0], b""
        if path.startswith("/api/models/org/pets/tree"):
            listing = [
                {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                for k, v in FILES.items()
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/models/org/pets"):
            siblings = [{"rfilename": name} for name in FILES]
            body = json.dumps({"id": "org/pets", "sha": COMMIT, "siblings": siblings}).encode()
        elif path.startswith("/org/pets/resolve/"):
            body = FILES[path.rpartition("/")[2]]
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


def test_download_and_then_the_cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if re.match("HF_|.*_PROXY$", name.upper())]:
        monkeypatch.delenv(name)
    photo_image().save(tmp_path / "photo.png")

    def predict(model, **more):
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
        }
        arguments = ["-m", "torch_paddle_ops", "predict", model, "photo.png"]
        return run_python(*arguments, environment=environment | more, cwd=tmp_path, check=False)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        downloaded, missing = predict("hf://org/pets"), predict("hf://org/other")
        hub.shutdown()
    assert len(json.loads(downloaded.stdout)["labels"]) == 3, downloaded.stderr
    assert "hf://org/other could not be downloaded" in missing.stderr
    assert "Traceback" not in missing.stderr
    assert predict("hf://org/pets", HF_HUB_OFFLINE="1").stdout == downloaded.stdout
