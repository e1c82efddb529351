"""Learning from an open folder in the background, and then labelling it with the new model."""

import logging
import threading
from itertools import count
from typing import Any

from ...errors import InputError
from ...labelling.failures import is_out_of_memory
from ...learning import learn
from ...loading import load_config
from ...loading.model_folders import is_model_folder
from .session import Session

logger = logging.getLogger(__name__)

MODELS = "models"


class _Stopped(BaseException):
    """No handler of errors may keep the thread going."""


class Learning:
    """One run at a time. Each writes the next of the folder's `models/1`, `models/2` and so on.

    Attributes:
        status: its "state", which is "idle", "running", "done" or "failed". While it runs, the
            "stage" and how much of its "total" is "done". Afterwards, a "text" for the user.
    """

    def __init__(self, session: Session) -> None:
        self.status: dict[str, Any] = {"state": "idle"}
        self._session, self._stop, self._lock = session, threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Unless it is running already."""
        with self._lock:
            if self.status["state"] != "running":
                self._advance("Starting", 0, 1)
                self._thread = threading.Thread(target=self._run, name="learner", daemon=True)
                self._thread.start()

    def wait(self) -> None:
        """Until the present run is over."""
        if self._thread:
            self._thread.join()

    def close(self) -> None:
        """Stop after the present step. The folder keeps its labels."""
        self._stop.set()
        self.wait()

    def _advance(self, stage: str, done: int, total: int) -> None:
        if self._stop.is_set():
            raise _Stopped
        self.status = {"state": "running", "stage": stage, "done": done, "total": total}

    def _run(self) -> None:
        try:
            self.status = {"state": "done", "text": self._learn()}
        except _Stopped:
            self.status = {"state": "idle"}
        except Exception as error:
            reason = "The machine ran out of memory." if is_out_of_memory(error) else str(error)
            if not isinstance(error, InputError | OSError) and not is_out_of_memory(error):
                logger.error("Learning failed.", exc_info=error)
                reason = "The terminal has the details."
            self.status = {"state": "failed", "text": f"The labels stay as they were. {reason}"}

    def _learn(self) -> str:
        session, notes = self._session, list[str]()
        # Learning takes minutes, which a missing photo would waste.
        for name in session.names:
            if not session.results.photos.places(name):
                session.results.photos.find(name)
        folders = (session.folder / MODELS / str(number) for number in count(1))
        output = next(folder for folder in folders if not is_model_folder(folder))
        cfg = session.predictor.cfg
        report = learn(
            session.folder, output, model=cfg, on_note=notes.append, on_progress=self._advance
        )
        if report.verdict != "unchanged":
            device = ["MODEL.DEVICE", cfg.MODEL.DEVICE]
            learned = load_config(model=output, opts=device, add_keys=session.add_keys)
            session.adopt(learned, self._advance)
            notes.append(f"The images that are not accepted now have the labels of {output}.")
        return "\n".join([str(report), *notes])
