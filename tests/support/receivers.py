"""SMTP and webhook servers on loopback. Each listens only inside its `with` block."""

import base64
import email.policy
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from aiosmtpd.controller import Controller

from emsrisk.runtime.servers.child_process import LOOPBACK_HOST, find_free_port

WEBHOOK_SIGNING_KEY = b"thirty-two bytes for these tests"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(WEBHOOK_SIGNING_KEY).decode()
URL_PASSWORD = "sentinelpassword"


class SmtpReceiver:
    def __init__(self):
        self.port = find_free_port()
        self.messages = []
        self.url = (
            f"mailto://{LOOPBACK_HOST}:{self.port}?from=emsrisk@example.org&to=team@example.org"
        )

    def __enter__(self):
        self._server = Controller(self, LOOPBACK_HOST, self.port, server_hostname="localhost")
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        return "250 OK"

    def get_subjects(self):
        return [message["subject"] for message in self.messages]

    def get_decoded_text(self):
        """Return the decoded bodies and header values of all messages."""
        mime_parts = [part for message in self.messages for part in message.walk()]
        bodies = [part.get_content() for part in mime_parts if not part.is_multipart()]
        return "\n".join([*bodies, *(value for part in mime_parts for value in part.values())])


class WebhookReceiver:
    """Responds with each of `statuses` in order, then with 204. None blocks until shutdown."""

    def __init__(self, *statuses):
        self.port = find_free_port()
        self.response_statuses = list(statuses)
        self.requests = []
        self.url = f"http://{LOOPBACK_HOST}:{self.port}/alerts?token={URL_PASSWORD}"
        self.settings = {"url": self.url, "secret": WEBHOOK_SECRET}

    def __enter__(self):
        self._shutdown_event = Event()
        receiver = self

        class WebhookRequestHandler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.requests.append((self.path, self.headers, body))
                status = receiver.response_statuses.pop(0) if receiver.response_statuses else 204
                if status is None:
                    receiver._shutdown_event.wait()
                    return
                self.send_response(status)
                self.send_header("location", "/redirect-target")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK_HOST, self.port), WebhookRequestHandler)
        Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._shutdown_event.set()
        self._server.shutdown()
        self._server.server_close()

    def get_alerts(self):
        return [json.loads(body) for _, _, body in self.requests]

    def get_alert_ids(self):
        return [alert["alert_id"] for alert in self.get_alerts()]
