"""Asks the daemon all that can be asked, and looks for what the asker may not be told."""

import html
import re
from collections.abc import Iterator
from datetime import date, timedelta
from urllib.parse import quote, unquote, urlencode

from hpc_exporter.reports.catalog import SERVED
from hpc_exporter.web.asking import served
from hpc_exporter.web.questions import ROUTES

# How the routes that take no report's query are asked.
_OTHERS = ("/", "/me", "/reports/", "/api/v1/openapi.json")


def targets(chance, cluster, values) -> Iterator[str]:
    """Every report with every filter, alone and with two others, in each form; and every page.

    `values` has some for each parameter that takes a name or an id.
    """
    values = values | {
        "start": [str(date.today() - timedelta(days=20))],
        "end": [str(date.today())],
        "timezone": ["Asia/Tokyo"],
        "top": ["3"],
        "state": ["failed,cancelled"],
        "by": ["user", "account,user", "node", "department"],
    }
    asked = [*_OTHERS, *(f"/jobs/{cluster}/{quote(job_id)}" for job_id in values["job_id"])]
    asked += [f"/jobs/?id={quote(job_id)}" for job_id in values["job_id"]]
    asked += [f"/me?user={quote(user)}" for user in values["user"]]
    for name in SERVED:
        report = served(name)
        filters = [
            (option.parameter(field), value)
            for field, default, option in report.query.options()
            for value in (["true"] if default is False else values[field])
        ]
        # Else `usage` is about last month.
        always = {"start": values["start"][0]} if name == "usage" else {}
        forms = [f"/api/v1/{name}?format={form}&" for form in report.formats]
        forms.append(f"/reports/{name}?")
        printed = f"/api/v1/{name}/printed?"
        forms += [f"{printed}format={form}&" for form in ("text", *report.other_layouts)]
        forms.append(f"{printed}me={values['user'][0]}&")
        forms += [f"{printed}page=true&"] * (name == "usage")
        mixed = (chance.sample(filters, 3) for _ in range(2) if name != "why")
        asked += [form + urlencode(always) for form in forms]
        asked += [
            chance.choice(forms) + urlencode(always | dict(some))
            for some in (*([one] for one in filters), *mixed)
        ]
    unasked = [p for p in ROUTES if not any(re.fullmatch(p, t.partition("?")[0]) for t in asked)]
    assert not unasked, "add the new route here"
    return iter(asked)


def leaks(target, body, secrets) -> set[str]:
    """The secrets in an answer, but for those that it only repeats from the question."""
    words = r"(?<![a-zA-Z0-9])(?<!\d\.)(?:[a-zA-Z]+|\d+)"
    told = set(re.findall(words, html.unescape(body.decode())))
    return told.intersection(secrets).difference(re.findall(words, unquote(target)))
