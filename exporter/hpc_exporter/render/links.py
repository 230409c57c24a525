"""Where a job, a user and a node lead. Each address is relative to the site's `/`."""

from urllib.parse import quote, urlencode


def job_link(job_id: str, cluster: str) -> str:
    return f"jobs/{_quoted(cluster)}/{_quoted(job_id)}"


def user_link(user: str, cluster: str) -> str:
    return f"me?user={_quoted(user)}&cluster={_quoted(cluster)}"


def node_link(nodes: str, cluster: str) -> str:
    """To the runs that ended there; `nodes` may be a range, such as n[01-04]."""
    return report_link("runs", cluster, node=nodes)


def report_link(report: str, cluster: str, **parameters: str) -> str:
    return f"reports/{report}?{urlencode({'cluster': cluster, **parameters}, errors='replace')}"


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="replace")
