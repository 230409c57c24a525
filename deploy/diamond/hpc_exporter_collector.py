"""Publishes hpc-exporter's job leaderboard, and other families on request, through Diamond.

It reads the daemon's cached output and never asks the scheduler. See docs/graphite.md.
"""

# This file runs on Python 2.7 too, so it keeps to the older syntax, with types in comments.
# ruff: noqa: UP008, UP024, UP031

import base64
import math
import re
import ssl

import diamond.collector

try:
    import http.client as httplib
    from urllib.parse import urlsplit
except ImportError:
    import httplib  # type: ignore[no-redef]
    from urlparse import urlsplit  # type: ignore[no-redef]

MYPY = False
if MYPY:
    from collections.abc import Iterator  # noqa: F401
    from typing import Any  # noqa: F401

    Sample = tuple[str, dict[str, str], float]

LEADERBOARD = "hpc_leaderboard_jobs"
CLUSTERS = "hpc_cluster_info"
LONGEST_PART = 254
DECIMALS = 9

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
ESCAPE = re.compile(r"\\(.)")
UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
NOT_SUMMABLE = re.compile(r"_ratio$|_karma$|_oldest_|_price_")

OPTIONS = {
    "url": ("http://127.0.0.1:10342/metrics", "Where the daemon serves its metrics"),
    "cluster": ("", "Publish this cluster alone; by default the leaderboard adds up all"),
    "path": ("leaderboard", "Where the leaderboard goes, under Diamond's prefix"),
    "families": ("", "Further metric families to publish, separated by commas"),
    "families_path": ("hpc", "Where those go, under Diamond's prefix"),
    "timeout": (10, "Seconds to wait for the daemon"),
    "username": ("", "For basic authentication"),
    "password_file": ("", "A file that holds that user's password"),
    "ca_file": ("", "The authority that signed the daemon's certificate"),
    "cert_file": ("", "A client certificate"),
    "key_file": ("", "Its key, unless cert_file holds that too"),
}


class HpcExporterCollector(diamond.collector.Collector):  # type: ignore[misc]
    missing = frozenset()  # type: frozenset[str] | set[str]

    def get_default_config(self):
        # type: () -> dict[str, Any]
        config = super(HpcExporterCollector, self).get_default_config()  # type: dict[str, Any]
        config.update({name: default for name, (default, _) in OPTIONS.items()})
        return config

    def get_default_config_help(self):
        # type: () -> dict[str, str]
        texts = super(HpcExporterCollector, self).get_default_config_help()  # type: dict[str, str]
        texts.update({name: text for name, (_, text) in OPTIONS.items()})
        return texts

    def collect(self):
        # type: () -> None
        families = set(words(self.config["families"]))
        try:
            samples = list(parse(fetch(self.config), families | {LEADERBOARD, CLUSTERS}))
            samples = of_cluster(samples, self.config["cluster"])
        except (EnvironmentError, httplib.HTTPException, ValueError) as error:
            self.log.error(
                "%s: nothing published from %s: %s", self.name, self.config["url"], error
            )
            return
        board = [sample for sample in samples if sample[0] == LEADERBOARD]
        if any("user" not in labels for _, labels, _ in board):
            self.log.error("%s: no leaderboard, since the daemon's drop_labels has user", self.name)
        else:
            self.publish_under(self.config["path"], leaderboard(board))
        others = [sample for sample in samples if sample[0] in families]
        self.publish_under(self.config["families_path"], values_by_path(others))
        missing = families - {name for name, _, _ in others}
        for name in sorted(missing - self.missing):
            self.log.warning("%s: the daemon has no series of %s", self.name, name)
        self.missing = missing

    def publish_under(self, path, values):
        # type: (str, dict[str, float]) -> None
        # Diamond builds each name from this option, and offers no other way in.
        usual, self.config["path"] = self.config["path"], path
        try:
            for name, value in sorted(values.items()):
                if not (math.isnan(value) or math.isinf(value)):
                    self.publish(name, value, precision=0 if value.is_integer() else DECIMALS)
        finally:
            self.config["path"] = usual


def words(option):
    # type: (str | list[str]) -> list[str]
    """Diamond gives a list where the option has a comma, and else a string."""
    text = " ".join(option) if isinstance(option, list) else option
    return text.replace(",", " ").split()


def password(config):
    # type: (dict[str, Any]) -> str
    with open(config["password_file"], "rb") as file:
        try:
            return file.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise ValueError("password_file is not UTF-8 text")  # noqa: B904


def fetch(config):
    # type: (dict[str, Any]) -> bytes
    url, timeout = urlsplit(config["url"]), float(config["timeout"])
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("url must begin with http://HOST or https://HOST")
    headers = {}
    if config["username"]:
        if not config["password_file"]:
            raise ValueError("username needs password_file")
        login = (as_text(config["username"]) + ":" + password(config)).encode("utf-8")
        headers["Authorization"] = "Basic " + str(base64.b64encode(login).decode("ascii"))
    if url.scheme == "http":
        connection = httplib.HTTPConnection(url.netloc, timeout=timeout)
    else:
        context = ssl.create_default_context(cafile=config["ca_file"] or None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # it refuses a CA without keyUsage
        if config["cert_file"]:
            context.load_cert_chain(config["cert_file"], config["key_file"] or None)
        connection = httplib.HTTPSConnection(url.netloc, timeout=timeout, context=context)
    try:
        connection.request("GET", url.path.rstrip("/") or "/metrics", headers=headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise ValueError("the reply was %d %s" % (reply.status, reply.reason))
        return reply.read()
    finally:
        connection.close()


def as_text(value):
    # type: (str | bytes) -> str
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def parse(body, names):
    # type: (bytes, set[str]) -> Iterator[Sample]
    """Yields (name, labels, value) for the samples of these names."""
    wanted = "|".join(map(re.escape, names))
    for match in re.finditer(r"(?m)^(%s)(\{.*\})? (\S+)$" % wanted, as_text(body)):
        name, labels, value = match.groups("")
        yield name, {key: unescape(text) for key, text in LABEL.findall(labels)}, float(value)


def unescape(text):
    # type: (str) -> str
    return ESCAPE.sub(lambda match: "\n" if match.group(1) == "n" else match.group(1), text)


def of_cluster(samples, cluster):
    # type: (list[Sample], str) -> list[Sample]
    known = {labels["cluster"] for name, labels, _ in samples if name == CLUSTERS}
    if not known:
        raise ValueError("the reply has no %s; is this hpc-exporter's /metrics?" % CLUSTERS)
    if not cluster:
        return samples
    wanted = as_text(cluster)
    if wanted not in known:
        raise ValueError("no cluster %r among %s" % (cluster, ", ".join(sorted(map(part, known)))))
    return [sample for sample in samples if sample[1].get("cluster", wanted) == wanted]


def part(text):
    # type: (str) -> str
    return str(UNSAFE.sub("_", text)[:LONGEST_PART] or "_")


def leaderboard(samples):
    # type: (list[Sample]) -> dict[str, float]
    """STATE.USER, and total.USER over all states."""
    counts = {}  # type: dict[str, float]
    for _, labels, value in samples:
        for state in (labels["state"], "total"):
            path = part(state) + "." + part(labels["user"])
            counts[path] = counts.get(path, 0.0) + value
    return counts


def values_by_path(samples):
    # type: (list[Sample]) -> dict[str, float]
    """CLUSTER.NAME.LABEL.VALUE..., as the daemon's own push to carbon has them."""
    values = {}  # type: dict[str, float]
    for name, labels, value in samples:
        parts = [labels["cluster"]] if "cluster" in labels else []
        parts.append(re.sub("^hpc_", "", name))
        parts += [word for pair in sorted(labels.items()) if pair[0] != "cluster" for word in pair]
        path = ".".join(map(part, parts))
        if path in values and NOT_SUMMABLE.search(name):
            values[path] = float("nan")
        else:
            values[path] = values.get(path, 0.0) + value
    return values
