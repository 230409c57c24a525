"""A mail password, as people save it. The tests of GPU use do the same for Prometheus's."""

import pytest

from hpc_exporter.config.mail import Mail
from hpc_exporter.config.secret_file import read_secret
from hpc_exporter.outputs.mail_transport import MailError, transport


@pytest.mark.parametrize(
    ("saved", "password", "warnings"),
    [("\ufeff\r\ns3 cret\r\n \r\n", "s3 cret", 0), ("s3cret \n", "s3cret ", 1)],
)
def test_spaces_that_are_kept_are_named(tmp_path, monkeypatch, caplog, saved, password, warnings):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "secret").write_bytes(saved.encode())
    assert read_secret("key", "~/secret", keep_spaces=True) == password
    assert len(caplog.messages) == warnings and "s3" not in caplog.text


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"\n", "one line"),
        (b"a\ns3", "one line"),
        ("s3cret".encode("utf-16"), "not UTF-8"),
        ("s3crét".encode(), "ASCII"),
    ],
)
def test_a_mail_password_of_no_use_is_named_and_never_quoted(tmp_path, saved, cause):
    (path := tmp_path / "secret").write_bytes(saved)
    with pytest.raises(MailError, match=f"mail.password_file.*{cause}") as error:
        transport(Mail(sender="a@b", starttls=True, username="x", password_file=str(path)))
    assert "s3" not in str(error.value)
