"""Questions to several clusters at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.view.view import View

Answer = TypeVar("Answer")


class NotFound(CollectionError):
    """No cluster showed the job; `errors` has each one's answer."""

    def __init__(self, job_id: str, errors: dict[str, CollectionError]) -> None:
        super().__init__("; ".join(f"{cluster}: {error}" for cluster, error in errors.items()))
        self.job_id = job_id
        self.errors = errors
        self.is_unknown = all(isinstance(error, UnknownJob) for error in errors.values())


def ask_each(views: Sequence[View], question: Callable[[View], Answer]) -> list[Future[Answer]]:
    """Side by side, in threads that Ctrl-C need not wait for; in the daemon, one by one."""

    def ask(view: View, answer: Future[Answer]) -> None:
        try:
            answer.set_result(question(view))
        except Exception as error:
            answer.set_exception(error)

    answers: list[Future[Answer]] = [Future() for _ in views]
    for view, answer in zip(views, answers, strict=True):
        if view.scheduler:
            threading.Thread(target=ask, args=(view, answer), daemon=True).start()
        else:
            try:
                answer.set_result(question(view))
            except CollectionError as error:  # any other ends the whole question
                answer.set_exception(error)
    return answers


def answering_for(views: Sequence[View], job_id: str) -> list[View]:
    """Of the clusters that know this id, those with a job of their own; else any one of them.

    In a federation, several clusters know of one job.
    """
    return [view for view in views if not view.job(job_id)[-1].elsewhere] or list(views[:1])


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
    found = answering_for(found, job_id)
    if found[1:]:
        names = " and ".join(view.name for view in found)
        raise ConfigError(f"{names} each have a job {job_id}; add --cluster")
    return found[0]
