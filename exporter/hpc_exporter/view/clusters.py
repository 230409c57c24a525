"""Questions to several clusters at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from hpc_collectors.errors import CollectionError
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.view.view import View

Answer = TypeVar("Answer")


class NotFound(CollectionError):
    """No cluster showed the job; `errors` has each one's answer."""

    def __init__(self, job_id: str, errors: dict[str, CollectionError]) -> None:
        super().__init__("; ".join(f"{cluster}: {error}" for cluster, error in errors.items()))
        self.job_id = job_id
        self.errors = errors


def ask_each(views: Sequence[View], question: Callable[[View], Answer]) -> list[Future[Answer]]:
    """Side by side, in threads that Ctrl-C need not wait for."""

    def ask(view: View, answer: Future[Answer]) -> None:
        try:
            answer.set_result(question(view))
        except Exception as error:
            answer.set_exception(error)

    answers: list[Future[Answer]] = [Future() for _ in views]
    for pair in zip(views, answers, strict=True):
        threading.Thread(target=ask, args=pair, daemon=True).start()
    return answers


def view_with_job(views: Sequence[View], job_id: str, *, live: bool = False) -> View:
    found, errors = [], {}
    for view, answer in zip(
        views, ask_each(views, lambda v: v.job(job_id, live=live)), strict=True
    ):
        try:
            answer.result()
            found.append(view)
        except CollectionError as error:
            errors[view.name] = error
    if not found:
        raise NotFound(job_id, errors)
    if found[1:]:
        names = " and ".join(view.name for view in found)
        raise ConfigError(f"{names} each have a job {job_id}; add --cluster")
    return found[0]
