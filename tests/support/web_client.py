"""An in-process server for the web application, and a signed-in HTTP client."""

import re
import socket
from contextlib import ExitStack, contextmanager
from threading import Thread

import httpx
import uvicorn

from batch.jobs.rescoring import refresh_thresholds_and_scores
from emsrisk.web.app import create_app
from schemas.users import UserRole
from tests.support.polling import wait_until

USER_PASSWORD = "plum kettle morning"

_CLIENT_STACK_BY_PORT: dict[int, ExitStack] = {}


@contextmanager
def serve_web_app(db):
    """Yield the server's URL. On exit, close its WebClients and stop the server."""
    app = create_app(db, lambda: refresh_thresholds_and_scores(db))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        wait_until(lambda: server.started)
        port = listener.getsockname()[1]
        try:
            with _CLIENT_STACK_BY_PORT.setdefault(port, ExitStack()):
                yield f"http://127.0.0.1:{port}"
        finally:
            del _CLIENT_STACK_BY_PORT[port]
            server.should_exit = True
            thread.join()


class WebClient(httpx.Client):
    """Creates a user and signs in. `name` defaults to `role`.

    `serve_web_app` closes the clients of its server. For other servers, the caller must.
    """

    def __init__(self, db, url, role="worker", name=None):
        super().__init__(base_url=url, follow_redirects=True)
        if (stack := _CLIENT_STACK_BY_PORT.get(self.base_url.port)) is not None:
            stack.callback(self.close)
        self.username = db.users.create_user(name or role, UserRole(role), USER_PASSWORD).name
        page = self.post("/sign-in", data={"name": self.username, "password": USER_PASSWORD}).text
        self.form_token = re.search(r'name="form_token" value="(\w+)"', page)[1]

    def submit_form(self, path, files=None, **fields):
        return self.post(path, data={"form_token": self.form_token, **fields}, files=files)
