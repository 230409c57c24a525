"""How to ask qsub for what a job should have had.

PBS turns `-l nodes=`, `ncpus=` and `mem=` into a `select`, and refuses a `select` beside them. So
anything but time comes as a line that restates the job's chunk, and replaces all of those.
"""

import re
from functools import lru_cache

import msgspec

from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.records import Edit, Job, Request

_LIKE_CHUNKS = re.compile(r"([1-9]\d{0,8})((?::[\w-]+=[\w.-]+(?:\[\d+\])?)*)", re.ASCII)
_AMOUNTS = ("ncpus", "mem", "ngpus", "vmem", "mpiprocs")  # whose sums we can keep


class _Form(msgspec.Struct, array_like=True, omit_defaults=True):
    """A job's `request_form`: these of its Resource_List."""

    select: str = ""  # Torque has none
    place: str = ""
    nodes: str = ""
    cput: str = ""
    soft_walltime: str = ""
    min_walltime: str = ""


_KEYS = tuple(f"Resource_List.{name}" for name in _Form.__struct_fields__)


def request_form(job: Attributes) -> str:
    return _encoded(*map(job.get, _KEYS))


def request_options(job: Job, request: Request) -> str | None:
    form = _decoded(job)
    # The scheduler sets the walltime of a job that shrinks to fit, whatever it asked for.
    return None if form.min_walltime else " ".join(_time(job, request, form)) or None


def request_edit(job: Job, request: Request) -> Edit | None:
    form = _decoded(job)
    remove, add = [], []
    if request._replace(time_limit=None) != Request():
        one = "1:" * form.select[:1].isalpha()  # the number may be left out
        if not (match := _LIKE_CHUNKS.fullmatch(one + form.select)):
            return None
        chunk = dict(pair.split("=") for pair in match[2].split(":")[1:])
        # Placed exclusively, a job would hold as much as before.
        if job.is_exclusive or "excl" in form.place:
            return None
        if not (select := _select(job, int(match[1]), chunk, request)):
            return None
        remove += ["select", "nodes", *dict.fromkeys(("ncpus", "mem", *chunk))]
        add.append(f"-l select={select}")
        if form.nodes:  # which had implied it
            remove.append("place")
            add.append("-l place=scatter")
    if (add or form.min_walltime) and (time := _time(job, request, form)):
        remove += ["walltime", *["min_walltime", "max_walltime"] * bool(form.min_walltime)]
        remove += ["cput"] * (len(time) > 1)
        add += time
    line = "#PBS " * (not job.interactive) + " ".join(add)
    return Edit(tuple(f"-l {name}" for name in remove), line) if add else None


def _time(job: Job, request: Request, form: _Form) -> list[str]:
    limit = request.time_limit
    try:
        # PBS refuses a walltime under the soft one, which only a manager or a hook can set.
        if not limit or limit < values.duration(form.soft_walltime or "0"):
            return []
        options = [f"-l walltime={values.clock_text(limit)}"]
        if form.cput and job.time_limit and limit > job.time_limit:  # either may have killed it
            cput = values.duration(form.cput) * limit // job.time_limit
            options.append(f"-l cput={values.clock_text(cput)}")
    except ValueError:
        return []
    return options


def _select(job: Job, count: int, chunk: dict[str, str], request: Request) -> str | None:
    """The sums that the request leaves alone stay, and so does all else in the chunk."""
    try:
        sums = {name: int(values.amount(chunk[name])) * count for name in _AMOUNTS if name in chunk}
    except ValueError:
        return None
    if request.memory and 0 < sums.get("mem", 0) < request.memory and "vmem" in sums:
        sums["vmem"] = sums["vmem"] * request.memory // sums["mem"]
    wanted = {"ncpus": request.cpus, "mem": request.memory, "ngpus": request.gpus}
    sums |= {name: amount for name, amount in wanted.items() if amount is not None}
    chunks = min(request.nodes or count, sums.get("ncpus") or count)
    if chunks != count:  # what a queue's `default_chunk` gave it would shrink with the chunks
        held = {"ncpus": job.cpus, "mem": job.memory, "ngpus": sum(n for _, n in job.gpus)}
        sums |= {name: amount for name, amount in held.items() if amount and name not in sums}
    others = {name: text for name, text in chunk.items() if name not in (*_AMOUNTS, "ompthreads")}
    # Whether an amount of the site's own adds up over the chunks is unknown.
    if chunks != count and ("ncpus" not in sums or any(t[0].isdigit() for t in others.values())):
        return None
    if (request.gpus or 0) % chunks:
        return None
    each = {name: -(-amount // chunks) for name, amount in sums.items()}
    if request.cpus and "mpiprocs" in each:
        each["mpiprocs"] = min(each["mpiprocs"], each["ncpus"])
    if threads := chunk.get("ompthreads", ""):
        most = each["ncpus"] // (each.get("mpiprocs") or 1) if request.cpus else None
        others["ompthreads"] = (
            str(min(int(threads), most)) if most and threads.isdecimal() else threads
        )
    if request.gpus == 0:  # it stays as ngpus=0, against a queue's default
        others = {name: text for name, text in others.items() if "gpu" not in name.lower()}
    spelt = {name: values.size_text(n) if "mem" in name else n for name, n in each.items()}
    return ":".join((str(chunks), *(f"{name}={value}" for name, value in (spelt | others).items())))


@lru_cache(maxsize=1024)  # jobs share the strings
def _encoded(*texts: str | None) -> str:
    return msgspec.json.encode(_Form(*(text or "" for text in texts))).decode()


def _decoded(job: Job) -> _Form:
    return msgspec.json.decode(job.request_form or "[]", type=_Form)
