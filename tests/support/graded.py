"""Many assertions on a few trials, and the services other than a judge that some of them ask."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def results_by_name(run):
    """Each assertion's status, reason and score, by its `metric`."""
    return {
        each["name"]: each
        | {"status": "undecided" if each["undecided"] else "pass" if each["passed"] else "fail"}
        for trial in run.results["trials"]
        for each in trial["assertions"]
    }


def _scripted_reply(path, sent):
    """To each of these models, all that matters is whether a text is about a cat."""
    is_cat = "cat" in json.dumps(sent.get("input") or sent.get("inputs") or sent.get("output"))
    flags = {"categories": {"hate": not is_cat}, "category_scores": {"hate": float(not is_cat)}}
    return {
        "/v1/embeddings": {"data": [{"embedding": [int(is_cat), int(not is_cat)]}]},
        "/empty/embeddings": {"data": [{"embedding": []}]},
        "/v1/moderations": {"results": [{"flagged": not is_cat, **flags}]},
        "/classify": [[{"label": "cat", "score": 0.9 if is_cat else 0.1}]],
        "/hook": {"pass": is_cat},
        "/hook/quoting": {"pass": False, "reason": "Webhook error: the answer's own words"},
        "/hook/vague": {"ok": True},
    }.get(path)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_too_long = len(str(sent.get("input"))) > 30_000
        reply = None if is_too_long else _scripted_reply(self.path, sent)
        status = 400 if is_too_long else 200 if reply else 404
        body = json.dumps(reply or {"error": "no such service"}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def scripted_services():
    """Gives the origin of a scripted embedding, moderation, classifier and webhook server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def needs_ruby():
    if not shutil.which("ruby"):
        pytest.skip("Ruby assertions need `ruby` on PATH")
