import msgspec
import pytest

from hpc_exporter.config import values
from hpc_exporter.config.mail import Mail
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.outputs.mail import validate
from hpc_exporter.outputs.mail_message import compose
from tests.support.jobs import HOUR, flagged, running


@pytest.fixture
def config(tmp_path):
    def make(files=(), **keys):
        for name, content in dict(files).items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        keys = {"from": "hpc@example.org", "templates": str(tmp_path)} | keys
        return msgspec.convert(keys, Mail, dec_hook=values.decode)

    return make


def message(config, name="ocean"):
    jobs = running(name=name, cpu_used=0), running("2", gpus=(("", 1),), gpu_idle_for=HOUR)
    return compose(config, "ann", flagged(*jobs))


@pytest.mark.parametrize("subject", ["Jobs of\xa0{user}", "Jobs of {{user}}", "Jobs of {{ user }}"])
def test_the_subject_names_the_user(config, subject):
    assert message(config(subject=subject))["Subject"] == "Jobs of ann"


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_site_overrides_the_subject_the_body_and_a_rules_text(config, start, newline):
    files = {
        "subject.j2": "{{ findings | length }} für {{ user }}\n",
        "body.j2": "{% for f in running %}\n{{ f.text }}\n{% endfor %}\n{% include '_end.j2' %}\n",
        "idle_gpu.j2": "Die GPU von {{ finding.job_id }} ruht.\n",
        "_end.j2": "Tschüss\n",
        "body.j2~": "{{",
        "README": "{{",
    }
    mail = config({name: start + text.replace("\n", newline) for name, text in files.items()})
    validate(mail)
    result = message(mail)
    assert result["Subject"] == "2 für ann"
    assert result.get_content().startswith("Job 1 (ocean) in queue normal on alpha: idle CPUs\n")
    assert result.get_content().endswith(".\nDie GPU von 2 ruht.\nTschüss\n")


@pytest.mark.parametrize(
    "name", ["{{ 1 / 0 }}", "x\nBcc: eve@example.org", "=?utf-8?q?x=0D=0ABcc:_eve@example.org?="]
)
def test_a_jobs_name_stays_text_in_the_subject(config, name):
    result = message(config({"subject.j2": "{{ findings[0].name }}"}), name)
    assert result["Subject"].replace("= ?", "=?") == name.replace("\n", "\\n")
    assert b"\nBcc" not in result.as_bytes()


@pytest.mark.parametrize(
    ("files", "keys", "problem"),
    [
        ({"body.j2": "Hi\n{% if user %}"}, {}, "body.j2: line 2: Unexpected end of template"),
        ({"body.j2": "Hi{% if not user %}{{ usr }}{% endif %}"}, {}, "did you mean `user`"),
        ({"low_gpu.j2": "{{ finding.advise if not user }}"}, {}, "did you mean `advice`"),
        ({"body.j2": "{% for f in finished %}{{ f.x }}{% endfor %}."}, {}, "body.j2: .*'x'"),
        ({"body.j2": "{{ user | shout }}"}, {}, "No filter named 'shout'"),
        ({"body.j2": "{% include '_gone.j2' %}"}, {}, "there is no template `_gone.j2`"),
        ({"body.j2": ""}, {}, "body.j2: it gives no text"),
        ({"digest.j2": "{{ user }}"}, {}, "digest.j2: unknown variable `user`"),
        ({"idle_gpus.j2": "x"}, {}, "did you mean `idle_gpu`"),
        ({"body.txt": "x"}, {}, "name it body.j2"),
        ({"body.j2": "Grüße".encode("cp1252")}, {}, "body.j2: save the file as UTF-8"),
        ({"body.j2": "Hello".encode("utf-16")}, {}, "body.j2: save the file as UTF-8"),
        ({}, {"templates": "/missing"}, "mail.templates: /missing: No such file"),
        ({}, {"subject": "{{ usr }}"}, "mail.subject: unknown variable `usr`"),
        ({}, {"rules": ["idle_gpus"]}, "mail.rules: .*did you mean `idle_gpu`"),
        ({}, {"digest_to": "the admins"}, "mail.digest_to: 'the admins' is not an address"),
    ],
)
def test_a_mistake_is_refused_when_the_config_is_read(config, files, keys, problem):
    with pytest.raises(ConfigError, match=problem):
        validate(config(files, **keys))


def test_the_last_good_templates_serve_until_a_reload_succeeds(config):
    validate(config({"body.j2": "old"}))
    with pytest.raises(ConfigError):
        validate(config({"body.j2": "{{"}))
    assert message(config()).get_content() == "old\n"
    validate(config({"body.j2": "new"}))
    assert message(config()).get_content() == "new\n"
