"""The server of the review page. It answers only its own page, on this machine."""

import logging
import secrets
from collections.abc import Mapping
from typing import Any

from flask import Flask, Response, abort, jsonify, request
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from ...errors import InputError
from ...evidence.text.words import fold
from ...labelling.failures import is_out_of_memory
from ...labelling.reopening.photos import MissingPhoto
from ...outputs.pages import render
from ..folder import actions
from ..folder.labels import Label, object_key
from ..folder.learning import Learning
from ..folder.session import ImageState, Outdated, Session
from . import views

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_MOST_REQUEST_BYTES, _MOST_NAME_CHARACTERS = 2_000_000, 100


class ReviewServer:
    """Serves a session from `run` until `close`, or until the process is interrupted.

    Attributes:
        url: the page's address, with the token that every request needs.
    """

    def __init__(self, session: Session, port: int = 0) -> None:
        """With `port` 0, the system chooses a free one."""
        self._session, self._token = session, secrets.token_urlsafe(24)
        self._queue = {row["name"]: row for row in views.queue(session)}
        self._learning, self._listed = Learning(session), session.predictor
        self.app = app = Flask(__name__, static_folder=None)
        app.before_request(self._check_request)
        app.after_request(_with_safe_headers)
        app.register_error_handler(Exception, self._error)
        gets = {
            "/": self._page,
            "/folder": self._folder,
            "/photo": self._photo,
            "/learning": self._learning_status,
        }
        for rule, view in gets.items():
            app.get(rule)(view)
        posts = {
            "/open": self._open,
            "/act": self._act,
            "/photos": self._add_photos,
            "/export": self._export,
            "/learn": self._learn,
        }
        for rule, view in posts.items():
            app.post(rule)(view)
        # It would warn whenever a request waits for one of its threads.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            server: Any = create_server(
                app, host=_LOOPBACK, port=port, max_request_body_size=_MOST_REQUEST_BYTES
            )
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(f"Cannot listen on port {port}: {error}. Choose another.") from None
        self._server, port = server, int(server.effective_port)
        self._hosts = {f"{name}:{port}" for name in (_LOOPBACK, "localhost")}
        self.url = f"http://{_LOOPBACK}:{port}/?token={self._token}"

    def run(self) -> None:
        """Answer requests."""
        try:
            self._server.run()
        finally:
            self._learning.close()

    def close(self) -> None:
        """Stop listening, and let the requests that are under way finish."""
        self._server.task_dispatcher.shutdown()
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._server._map))

    def _check_request(self) -> None:
        # Another site's page can reach this port too, by its address or by a name of its own.
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if host not in self._hosts or origin not in (None, f"http://{host}"):
            abort(403, "This server answers only its own page.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), self._token.encode()):
            abort(403, "Open the address that `ev-detectron review` printed, with its token.")

    def _error(self, error: Exception) -> tuple[Response, int]:
        status, message = 400, str(error)
        if isinstance(error, HTTPException):
            status, message = error.code or 500, error.description or ""
        elif isinstance(error, OSError):
            status, message = 507, f"Nothing was changed. Cannot write: {error.strerror or error}."
        elif is_out_of_memory(error):
            status, message = 507, "Nothing was changed. The machine ran out of memory."
        elif not isinstance(error, InputError):
            logger.error("A request failed.", exc_info=error)
            status, message = 500, "That failed. The terminal has the details."
        answer = {"error": message, "missing": isinstance(error, MissingPhoto)}
        return jsonify(answer), 409 if isinstance(error, Outdated) else status

    def _page(self) -> Response:
        nonce = secrets.token_urlsafe(16)
        folder = self._session.folder.resolve().name
        page = Response(
            render("review/page/page.html", nonce=nonce, folder=folder), mimetype="text/html"
        )
        page.headers["Content-Security-Policy"] = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
            "img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
        )
        return page

    def _folder(self) -> Response:
        session = self._session
        if self._listed is not session.predictor:
            # The order stays, as the browser keeps each photo by its place.
            self._listed = session.predictor
            self._queue |= {row["name"]: row for row in views.queue(session)}
        return jsonify(
            queue=list(self._queue.values()),
            classes=views.class_list(session),
            accepted_only=session.options.accepted_only,
        )

    def _photo(self) -> Response:
        """By its place in the queue, so that no path comes from a request."""
        index, names = request.args.get("image", -1, int), list(self._queue)
        if not 0 <= index < len(names):
            abort(404, "There is no such image.")
        jpeg = views.photo_jpeg(self._session.results.photos.find(names[index]))
        return Response(
            jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"}
        )

    def _open(self) -> Response:
        """An image, and the names of those to have ready after it."""
        session, name = self._session, self._name()
        try:
            session.results.photos.find(name)
        except MissingPhoto as error:
            return jsonify(missing=str(error), guess=session.results.photos.guess(name))
        upcoming = [other for other in _given("next", list) if isinstance(other, str)]
        wanted = (other for other in (name, *upcoming) if other in self._queue)
        session.results.encodings.want([n for n in wanted if not session.correction(n).accepted])
        return self._shown(session.state(name))

    def _act(self) -> Response:
        session, name, action = self._session, self._name(), _given("action", str)
        revision, selected = _given("revision", str), None
        whole = {"accept": session.accept, "reopen": session.reopen, "reset": session.reset}
        if action in whole:
            return self._shown(whole[action](name, revision))
        if action == "restore":
            return self._shown(session.restore(name, revision, _given("earlier", str)))

        def change(state: ImageState) -> Mapping[str, Any]:
            nonlocal selected
            evidence = state.job.in_force
            if action == "describe":
                return actions.describe(_given("words", dict))
            if action == "add":
                selected = object_key(len(evidence.objects))
                entry = {key: request.get_json().get(key) for key in ("points", "bbox")}
                return actions.add(evidence, {**entry, "class": self._class_name(optional=True)})
            label = _selected(state)
            if action == "delete":
                return actions.delete(evidence, label)
            selected = object_key(len(evidence.objects) if label.row is None else label.row)
            if action == "relabel":
                return actions.relabel(evidence, label, self._class_name())
            if action not in ("inside", "outside"):
                raise InputError(f"Unknown action '{action}'.")
            return actions.repair(evidence, label, _given("point", list), inside=action == "inside")

        state = session.correct(name, revision, change)
        return self._shown(state, selected=selected)

    def _add_photos(self) -> Response:
        self._session.add_photo_folder(_given("folder", str))
        return jsonify()

    def _export(self) -> Response:
        export = self._session.export(accepted_only=_given("accepted_only", bool))
        notes = [*export.failed.values(), *export.notes]
        return jsonify(images=len(export.images), folder=str(self._session.folder), notes=notes)

    def _learn(self) -> Response:
        self._learning.start()
        return self._learning_status()

    def _learning_status(self) -> Response:
        return jsonify(self._learning.status)

    def _shown(self, state: ImageState, **further: Any) -> Response:
        view = views.image_view(self._session, state)
        self._queue[state.job.image.name] = view["row"]
        return jsonify(view | further)

    def _name(self) -> str:
        if (name := _given("name", str)) not in self._queue:
            abort(404, "There is no such image.")
        return name

    def _class_name(self, *, optional: bool = False) -> Any:
        """The class's own spelling, if it differs only in case or spaces. Any other name is new."""
        if optional and request.get_json().get("class") is None:
            return None
        name, names = " ".join(_given("class", str).split()), self._session.classes.names
        if not name or len(name) > _MOST_NAME_CHARACTERS or not name.isprintable():
            raise InputError(f"A class's name has from 1 to {_MOST_NAME_CHARACTERS} characters.")
        return name if name in names else next((n for n in names if fold(n) == fold(name)), name)


def _given(key: str, kind: type) -> Any:
    """A value of the request's JSON."""
    if not isinstance(body := request.get_json(), dict) or not isinstance(body.get(key), kind):
        raise InputError(f"The request needs '{key}' as a {kind.__name__}.")
    return body[key]


def _selected(state: ImageState) -> Label:
    key = _given("label", str)
    if not (label := next((label for label in state.labels if label.key == key), None)):
        raise InputError("That object is not there any more.")
    return label


def _with_safe_headers(response: Response) -> Response:
    response.headers.setdefault("Cache-Control", "no-store")
    # Browsers send "Origin: null" under "no-referrer".
    response.headers["Referrer-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    return response
