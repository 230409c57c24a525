import json

import pytest

from hpc_collectors.azure.cyclecloud import CycleCloud, VmUse, read_access
from hpc_collectors.errors import CollectionError
from tests.support.azure import F2, F2_SPOT, PASSWORD, usage

START = 1_787_184_000  # 2026-08-20 UTC
DAY = 86400


@pytest.fixture
def cyclecloud(azure, tmp_path):
    return lambda **changes: CycleCloud(
        read_access(azure.autoscale_json(tmp_path, **changes)), 20, True
    )


def test_vm_hours_of_nodearrays(azure, cyclecloud):
    entry = usage("2026-08-20T00:00:00Z", "2026-08-21T00:00:00", htc=[(F2, 2, 4), (F2_SPOT, 2, 6)])
    windows = entry["breakdown"][1]["details"][0] | {"os": "Windows"}
    entry["breakdown"] += [
        {"category": "nodearray", "node": "login", "hours": 2},
        {"category": "nodearray", "node": "odd", "details": [{"hours": 1}, None, windows]},
    ]
    azure.usage["total"] = [entry]
    (interval,) = cyclecloud().total(START, START + DAY)
    assert interval.seconds == (START, START + DAY)
    assert interval.uses == [VmUse("htc", F2, 4, 2), VmUse("htc", F2_SPOT, 6, 3)]
    assert interval.incomplete == ["login", "odd", "odd", "odd"]


def test_hours_are_asked_for_a_month_at_a_time(azure, cyclecloud):
    assert list(cyclecloud().hourly(START, START + 40 * DAY)) == []
    assert [(r.query["from"], r.query["to"]) for r in azure.requests] == [
        ("2026-08-20T00:00:00", "2026-09-20T00:00:00"),
        ("2026-09-20T00:00:00", "2026-09-29T00:00:00"),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"password": "wrong"}, "refused the login"), ({"cluster_name": "x"}, "cluster_name")],
)
def test_refusals_name_their_cause(cyclecloud, changes, message):
    with pytest.raises(CollectionError, match=message):
        cyclecloud(**changes).total(START, START + DAY)


def test_included_files_fill_in_what_is_missing(tmp_path):
    (tmp_path / "login.json").write_text(json.dumps({"username": "u", "password": PASSWORD}))
    main = {"url": "https://127.0.0.1", "cluster_name": "c", "include": ["login.json"]}
    (tmp_path / "main.json").write_text(json.dumps(main), encoding="utf-8-sig")
    access = read_access(tmp_path / "main.json")
    assert (access.username, access.password) == ("u", PASSWORD)
    assert PASSWORD not in repr(access)


def write_settings(folder, files):
    for name, settings in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(settings))
    return folder / "main.json"


def test_an_included_file_wins_and_includes_nest(tmp_path):
    main = {"url": "https://127.0.0.1", "cluster_name": "main", "username": "main"}
    files = {
        "main.json": main | {"password": "main", "include": ["sub/a.json", "b.json"]},
        "sub/a.json": {"username": "a", "password": "a", "include": ["c.json", "../shared.json"]},
        "sub/c.json": {"password": "c", "cluster_name": "c"},
        "b.json": {"cluster_name": "b", "include": ["shared.json"]},
        "shared.json": {},  # included twice, which is no loop
    }
    access = read_access(write_settings(tmp_path, files))
    assert (access.username, access.password, access.cluster_name) == ("a", "c", "b")


def test_a_loop_of_includes_is_named(tmp_path):
    files = {"main.json": {"include": ["sub/a.json"]}, "sub/a.json": {"include": ["../main.json"]}}
    with pytest.raises(ValueError, match=r"loop: .*main.json -> .*a.json -> .*main.json"):
        read_access(write_settings(tmp_path, files))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"include": [{"password": "hunter2"}]}', "list of file names"),
        ('{"password": "hunter2"', "not a JSON object"),
        ('["hunter2"]', "not a JSON object"),
        ('{"password": "hunter2"}', "missing required field `url`"),
        ('{"url": "hunter2", "username": "", "password": "", "cluster_name": ""}', "`url` must"),
        ('{"include": ["gone.json"]}', "gone.json: No such file"),
    ],
)
def test_a_bad_file_is_explained_but_not_quoted(tmp_path, text, message):
    (tmp_path / "autoscale.json").write_text(text)
    with pytest.raises(ValueError, match=message) as caught:
        read_access(tmp_path / "autoscale.json")
    assert "hunter2" not in str(caught.value)
