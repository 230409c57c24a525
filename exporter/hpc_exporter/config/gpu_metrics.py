"""A cluster's `gpu_metrics:` section: a Prometheus that already scrapes the GPU nodes."""

import re
from typing import Literal

from hpc_collectors.http_client import is_base_url
from hpc_exporter.config.section import Name, Section

_LABEL = re.compile(r"[a-zA-Z_]\w*", re.ASCII)


class GpuMetrics(Section, frozen=True):
    url: str
    exporter: Literal["dcgm", "amd", "jobstats"] | None = None
    labels: dict[str, str] = {}  # that the exporter's series must have, such as the cluster's
    query: Name | None = None  # in place of `exporter`: the percent that each GPU is busy
    job_label: str | None = None
    ca_file: Name | None = None
    username: Name | None = None
    password_file: Name | None = None
    token_file: Name | None = None

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise ValueError("`url` must hold no login; give `username` and `password_file`")
        if not is_base_url(self.url):
            raise ValueError("`url` must be a URL without a query, such as http://prometheus:9090")
        if bool(self.exporter) == bool(self.query):
            raise ValueError("give either `exporter` (dcgm, amd or jobstats) or your own `query`")
        if self.query and not self.job_label:
            raise ValueError("`query` needs `job_label`, the label that holds the job's id")
        if self.query and self.labels:
            raise ValueError("`labels` goes with `exporter`; write them into your `query`")
        for name in (*self.labels, self.job_label or "_"):
            if not _LABEL.fullmatch(name):
                raise ValueError(f"{name!r} is not the name of a Prometheus label")
        if bool(self.username) != bool(self.password_file):
            raise ValueError("`username` and `password_file` go together")
        if self.password_file and self.token_file:
            raise ValueError("`password_file` and `token_file` exclude each other")
