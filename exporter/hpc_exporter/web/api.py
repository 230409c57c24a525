"""`/api/v1/REPORT`: what the command prints with `--json` or `--csv`."""

from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_exporter.render.stream import gathered
from hpc_exporter.reports.report import notes_on
from hpc_exporter.web.asking import ask, one_of
from hpc_exporter.web.request import Reply, Request

_CONTENT_TYPES = {"json": "application/json", "csv": "text/csv; charset=utf-8"}


def report(request: Request, name: str) -> Reply:
    asked = ask(request, name, but=["format"])
    form = one_of(request, "format", asked.report.formats)
    if not (documents := asked.documents()):  # no cluster knows any of the ids
        kinds = {missing.kind for _, missing in asked.lacks()}
        error = UnknownJob if "unknown_job" in kinds else CollectionError
        raise error("; ".join(notes_on(asked.lacks())[0]))
    texts = gathered(asked.report.as_text(documents, asked.query, form))
    content = (text.encode(errors="backslashreplace") for text in texts)
    headers = {"Content-Type": _CONTENT_TYPES[form]}
    if form == "csv":
        headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
    return Reply(content if asked.report.stream else b"".join(content), headers)
