"""The Jinja2 templates of all mail, ours or the site's own, and what they are given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jinja2 import DictLoader, StrictUndefined, TemplateNotFound, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from hpc_exporter.analysis.waste import all_rules
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.outputs.mail_transport import MailError
from hpc_exporter.render.text import wrapped

_OURS = Path(__file__).with_name("templates")
_SUFFIX = ".j2"
_WIDTH = 76


class ShownFinding(NamedTuple):
    rule: str
    cluster: str
    title: str
    job_id: str
    name: str
    queue: str
    account: str
    figures: str
    advice: str
    options: str
    reminder: bool
    finished: bool
    line: str  # for the job's script; `advice` ends with it
    text: str = ""  # what the rule's own template made of it


class Letter(NamedTuple):
    """What the templates of a message to a user are given."""

    user: str
    full_name: str
    help: str
    reminds: bool
    findings: Sequence[ShownFinding]


class ShownWaster(NamedTuple):
    user: str
    service_units: str
    gpu_hours: str
    rules: Sequence[str]


class ShownCluster(NamedTuple):
    name: str
    start: str
    end: str
    wasters: Sequence[ShownWaster]


class ShownAllocation(NamedTuple):
    cluster: str
    account: str
    resource: str
    start: str
    end: str
    granted: str
    used: str
    runs_out: str  # empty without a forecast
    command: str  # that shows who used it
    percent: int
    elapsed_percent: int
    underused: bool
    complete: bool  # else more may be used


class LeadsLetter(NamedTuple):
    user: str
    full_name: str
    help: str
    allocation: ShownAllocation


class Text(NamedTuple):
    subject: str
    body: str


_LETTER_NAMES = (*Letter._fields, "running", "finished")
_FIELDS = {"finding": ShownFinding._fields, "allocation": ShownAllocation._fields}


class Templates:
    """Reads all at once and raises ConfigError if one is wrong. Rendering raises MailError."""

    def __init__(self, config: Mail) -> None:
        self._rules = [rule.name for rule in all_rules()]
        self._variables = {
            **dict.fromkeys(("subject", "body"), _LETTER_NAMES),
            **dict.fromkeys(("finding", *self._rules), (*_LETTER_NAMES, "finding")),
            **dict.fromkeys(("digest_subject", "digest"), ("clusters",)),
            **dict.fromkeys(("allocation_subject", "allocation"), LeadsLetter._fields),
        }
        self._origins = {f"subject{_SUFFIX}": "mail.subject"}
        subject = re.sub(r"(?<!\{)\{user\}", "{{ user }}", config.subject)
        self._sources = {f"subject{_SUFFIX}": subject}
        for path in _OURS.glob(f"*{_SUFFIX}"):
            self._sources[path.name] = path.read_text("utf-8")
        if config.templates:
            self._read_folder(Path(config.templates))
        self._jinja = SandboxedEnvironment(
            loader=DictLoader(self._sources),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._jinja.filters["wrap"] = lambda text, indent=0: wrapped(text, _WIDTH, " " * indent)
        try:
            for name in self._origins:
                self._check_names(name)
            self._try_out(config)
        except MailError as error:
            raise ConfigError(str(error)) from None

    def letter(self, letter: Letter) -> Text:
        shown = []
        before = _variables_of(letter)
        for finding in letter.findings:
            name = finding.rule if finding.rule + _SUFFIX in self._sources else "finding"
            shown.append(finding._replace(text=self._render(name, before | {"finding": finding})))
        return self._text("subject", "body", _variables_of(letter._replace(findings=shown)))

    def digest(self, clusters: Sequence[ShownCluster]) -> Text:
        return self._text("digest_subject", "digest", {"clusters": clusters})

    def allocation(self, letter: LeadsLetter) -> Text:
        return self._text("allocation_subject", "allocation", letter._asdict())

    def _text(self, subject: str, body: str, variables: Mapping[str, object]) -> Text:
        one_line = " ".join(self._render(subject, variables).split())
        return Text(one_line, self._render(body, variables) + "\n")

    def _render(self, name: str, variables: Mapping[str, object]) -> str:
        with self._blaming(name + _SUFFIX):
            return self._jinja.get_template(name + _SUFFIX).render(variables).strip("\n")

    def _read_folder(self, folder: Path) -> None:
        path = folder
        try:
            for path in sorted(folder.iterdir()):
                if self._is_template(path):
                    self._sources[path.name] = path.read_text("utf-8-sig")
                    self._origins[path.name] = f"mail.templates: {path}"
        except OSError as error:
            raise ConfigError(f"mail.templates: {path}: {error.strerror}") from None
        except UnicodeError:
            raise ConfigError(f"mail.templates: {path}: save the file as UTF-8") from None

    def _is_template(self, path: Path) -> bool:
        """Refuses a file that is meant as a template, but would never be used."""
        name = path.name.partition(".")[0]
        right = path.with_name(name.lower() + _SUFFIX)
        if name.lower() in self._variables and not right.exists():
            raise ConfigError(f"mail.templates: {path}: name it {right.name}, or move it away")
        if not name or path.name != name + _SUFFIX:
            return False
        if name not in self._variables and not name.startswith("_"):
            problem = not_one_of("template", name, self._variables)
            raise ConfigError(f"mail.templates: {path}: {problem}")
        return True

    def _check_names(self, file: str) -> None:
        """Finds a misspelling also in a branch that the trial does not take."""
        with self._blaming(file):
            tree = self._jinja.parse(self._sources[file])
            used = meta.find_undeclared_variables(tree)
            for other in meta.find_referenced_templates(tree):
                if other and other not in self._sources:
                    raise TemplateNotFound(other)
            if known := self._variables.get(file.removesuffix(_SUFFIX)):
                # Jinja2 lists a variable that is set only inside a branch.
                own = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "store"}
                for name in sorted(used - own - set(known)):
                    raise ValueError(not_one_of("variable", name, known))
            for part in tree.find_all(nodes.Getattr):
                fields = _FIELDS.get(part.node.name) if isinstance(part.node, nodes.Name) else None
                if fields and part.attr not in fields:
                    problem = not_one_of("field", part.attr, fields)
                    raise ValueError(f"line {part.lineno}: {problem}")

    def _try_out(self, config: Mail) -> None:
        for rule in self._rules:
            for reminder, finished in ((False, False), (True, False), (False, True)):
                texts = dict.fromkeys(ShownFinding._fields, "example") | {"rule": rule}
                flags = {"reminder": reminder, "finished": finished}
                finding = ShownFinding._make((texts | flags).values())
                reminds = config.remind_after is not None
                letter = Letter("ann", "Ann", config.help, reminds, [finding])
                self._expect_text("subject", "body", self.letter(letter))
        waster = ShownWaster("ann", "1,000", "-", ["low_cpu"])
        digest = self.digest([ShownCluster("alpha", "2026-01-01", "2026-01-08", [waster])])
        self._expect_text("digest_subject", "digest", digest)
        for percent in (40, 75, 100):
            shown = ShownAllocation._make([*["example"] * 9, percent, 80, percent < 50, True])
            text = self.allocation(LeadsLetter("ann", "Ann", config.help, shown))
            self._expect_text("allocation_subject", "allocation", text)

    def _expect_text(self, subject: str, body: str, text: Text) -> None:
        for name, result in ((subject, text.subject), (body, text.body)):
            with self._blaming(name + _SUFFIX):
                if not result.strip():
                    raise ValueError("it gives no text")

    @contextmanager
    def _blaming(self, file: str) -> Iterator[None]:
        origin = self._origins.get(file, file)
        try:
            yield
        except TemplateSyntaxError as error:
            raise MailError(f"{origin}: line {error.lineno}: {error.message}") from None
        except TemplateNotFound as error:
            raise MailError(f"{origin}: there is no template `{error.name}`") from None
        except Exception as error:  # a template can raise whatever Python can
            raise MailError(f"{origin}: {error}") from None


_LOADED: dict[tuple[str | None, str], Templates] = {}


def load(config: Mail) -> Templates:
    """Reads the templates anew. If one is wrong, `current` goes on giving the last good ones."""
    _LOADED[config.templates, config.subject] = templates = Templates(config)
    return templates


def current(config: Mail) -> Templates:
    """Those that were read with the config, so that a half-edited file reaches nobody."""
    return _LOADED.get((config.templates, config.subject)) or load(config)


def _variables_of(letter: Letter) -> dict[str, object]:
    return letter._asdict() | {
        "running": [finding for finding in letter.findings if not finding.finished],
        "finished": [finding for finding in letter.findings if finding.finished],
    }
