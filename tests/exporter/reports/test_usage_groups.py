"""`usage` by department, node, GPU type, size and state; its energy, and the page's fullness."""

import pytest

from hpc_collectors.records import Capacity, Ending, Listing, Node
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.energy import Energy
from hpc_exporter.config.waste import Queue
from tests.exporter.reports.test_usage import DECEMBER, EUROS, JANUARY, Command, Page, job
from tests.support import history
from tests.support.history import DAY, HOUR, NOW, Site, azure_at

GIB = 1 << 30
TREE = {"astro": Account(parent="physics"), "stars": Account(parent="astro")}
ONE_DAY = ("-s", "2026-12-01", "-e", "2026-12-01")


def node(name, queues, cpus, gib, **gpus):
    typed = tuple((kind, Capacity(0, count, 0)) for kind, count in gpus.items())
    return Node(name, "idle", queues, Capacity(0, cpus, 0), Capacity(0, gib * GIB, 0), typed)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(history.Listed, "collectors", ("queue", "history", "nodes"))
    monkeypatch.setattr(history.Listed, "nodes", lambda self: Listing(self.settings.nodes))
    site = Site(tmp_path)
    site.nodes = [
        node("n1", ("cpu", "debug"), 8, 32),
        node("n2", ("cpu",), 24, 32),
        node("g1", ("gpu",), 10, 100, a100=2),
        node("g2", ("gpu",), 10, 100, v100=2, t4=4),
    ]
    return site


@pytest.fixture
def command(site, capsys):
    return Command(site, capsys)


@pytest.fixture
def page(command, tmp_path):
    def texts(*argv):
        command.text("--html", tmp_path / "page.html", *argv)
        return "|".join(Page(tmp_path / "page.html").texts)

    return texts


@pytest.fixture
def physics(site):
    site.reload(accounts=TREE)
    site.jobs = [
        job(1, DECEMBER, 1, account="physics"),
        job(2, DECEMBER, 2, account="astro", user="bob"),
        job(3, JANUARY - 4 * HOUR, 9, account="stars"),
        job(4, DECEMBER, 6, account="unlisted"),
    ]


@pytest.mark.usefixtures("physics")
def test_a_department_has_all_below_it_and_an_account_says_what_it_lacks(command, page):
    columns = "account jobs cpu_hours"
    by_department = command.rows("department jobs cpu_hours", "--by", "department")
    assert by_department == ["physics 3 28", "unlisted 1 24"]
    assert command.rows(columns, "--department", "astro") == ["stars 1 16", "astro 1 8"]
    assert len(command.rows(columns, "--department", "stars", "--account", "unlisted")) == 2
    assert len(command.rows(columns, "--department", "root", "--account", "astro")) == 4
    assert "below" not in command.errors
    said = "--account physics leaves out 2 accounts below it (astro, stars)"
    assert command.rows(columns, "--account", "physics") == ["physics 1 4"]
    assert said in command.errors and command.code == 0
    assert said in page("--account", "physics")
    assert "physics|54%|28|3|28|unlisted|46%|24|1|24|Total|100%|52|4|52" in page()


@pytest.mark.usefixtures("physics")
def test_the_tree(site, command, page):
    assert command.rows("account parent cpu_hours", "--tree") == [
        *("physics root 28", "astro physics 24", "stars astro 16", "unlisted root 24")
    ]
    assert "\n    stars  " in command.text("--tree")
    assert "physics|54%|28|3|28|astro|46%|24|2|24|stars|31%" in page("--tree")
    assert command.rows("account", "--tree", "--top", 1) == ["physics", "astro", "stars"]
    argv = ("--tree", "--by", "month,user", "--department", "astro", "-s", "2026-12-01")
    assert command.rows("month account user cpu_hours", *argv) == [
        *("2026-12 astro - 24", "2026-12 astro bob 8", "2026-12 stars - 16"),
        *("2026-12 stars ada 16", "2027-01 astro - 20", "2027-01 stars - 20"),
        "2027-01 stars ada 20",
    ]
    site.jobs.append(job(5, DECEMBER, 1, account="root"))
    assert command.rows("account parent cpu_hours", "--tree")[:2] == [
        "root - 56",
        "physics root 28",
    ]


@pytest.mark.parametrize(
    "prices", [{"price_per_service_unit": EUROS}, {"azure": azure_at(2)}], ids=["units", "azure"]
)
def test_a_jobs_hours_and_cost_are_split_over_its_nodes(site, command, prices):
    site.reload(**prices)
    site.jobs = [
        job(1, JANUARY - 10 * HOUR, 30, cpus=8, nodes=2, memory=4 * GIB, hosts=("n1", "n2")),
        job(2, DECEMBER, 1, nodes=1, memory=GIB, hosts=("n1",)),
        job(3, DECEMBER, 2, nodes=1),
    ]
    rows = command.rows("node jobs cpu_hours memory_gib_hours cost", "--by", "node")
    assert rows == ["n1 2 44 21 22", "n2 1 40 20 20", "- 1 8 - 4"]
    total = command.json("--by", "node")["total"]
    assert (total["jobs"], total["cpu_hours"], *total["costs"].values()) == (3, 92, 46)


def test_a_gpus_type_is_the_jobs_own_or_else_the_only_one_of_its_node(site, command):
    site.jobs = [
        job(1, DECEMBER, 10, gpus=(("t4", 3), ("v100", 1)), hosts=("g2",)),
        job(2, DECEMBER, 5, gpus=(("", 2),), hosts=("g1",)),
        job(3, DECEMBER, 2, gpus=(("", 1),), hosts=("g2",)),
        job(4, DECEMBER, 1),
    ]
    assert command.rows("gpu_type gpu_hours cpu_hours", "--by", "gpu_type") == [
        *("t4 30 30", "a100 10 20", "v100 10 10", "untyped 2 8", "- 0 4")
    ]


def test_by_size_and_state(site, command):
    sizes = (1, 2, 3, 4, 7, 8, 1000, 16, None)
    site.jobs = [job(n, DECEMBER, 1, cpus=cpus) for n, cpus in enumerate(sizes)]
    assert command.rows("size cpu_hours", "--by", "size") == [
        *("- -", "1 1", "2-3 5", "4-7 11", "8-15 8", "16-31 16", "512-1023 1000")
    ]
    site.jobs = [job(1, DECEMBER, 1, state="failed"), job(2, DECEMBER, 2)]
    site.active = [job(3, JANUARY - 3 * HOUR, 347, running=True)]
    states = command.rows("state cpu_hours", "--by", "state")
    assert states == ["running 12", "completed 8", "failed 4"]


def test_energy_says_what_is_measured_and_what_is_unknown(site, command, page):
    site.jobs = [job(1, DECEMBER, 10, account="estimated"), job(2, DECEMBER, 5, queue="own")]
    assert "kWh" not in command.text() + page()
    queues = {"cpu": Queue(watts_per_cpu=25)}
    site.reload(queues=queues, energy=Energy(pue=1.5, grams_co2_per_kwh=200))
    own = {"whole_nodes": True, "ending": Ending(energy=3 * 3_600_000)}
    site.jobs.append(job(3, DECEMBER, 5, account="measured", **own))
    rows = command.rows("account energy_kwh co2_kg")
    assert rows == ["estimated 1.5 0.3", "bio - -", "measured 4.5 0.9"]
    assert "the energy of jobs with 25% of the CPU hours is unknown" in command.errors
    assert command.json()["total"]["energy_measured"] == 0.75
    assert "Of the energy, 75% is measured" in command.text()
    assert "measured|4.50|100%|0.90|estimated|1.50|0%|0.30|Total|6.00|75%|1.20" in page()


def test_the_page_says_how_full_each_queues_and_gpu_types_nodes_were(site, page):
    site.jobs = [
        job(1, DECEMBER, 12, cpus=8, memory=8 * GIB, hosts=("n1",), wait=HOUR),
        job(2, DECEMBER, 24, cpus=4, memory=32 * GIB, wait=3 * HOUR),  # on either node of `cpu`
        job(3, DECEMBER, 18, queue="gpu", memory=20 * GIB, gpus=(("", 2),), hosts=("g1",)),
        job(4, DECEMBER, 6, queue="gpu", memory=GIB, gpus=(("t4", 4),), hosts=("g2",), wait=5),
        job(5, DECEMBER, 1, queue="removed", hosts=("old1",)),
    ]
    text = page(*ONE_DAY)
    for expected in (
        "debug|CPUs|62%|62%|-|-|-|0|1",
        "cpu|memory|25%|56%|-|2 h|2.8 h|2|2",
        "gpu|GPUs|20%|8%|31%|32 s|54 s|2|2",
        "removed|-|-|-|-|1 min|1 min|1|-",
        "a100|GPUs|30%|15%|75%|1 min|1 min|1|1",
        "t4|GPUs|10%|<1%|25%|5 s|5 s|1|1",
        "v100|CPUs|10%|<1%|0%|-|-|0|1",
    ):
        assert expected in text
    site.jobs.append(job(6, DECEMBER, 1, queue="gpu", gpus=(("", 1),), hosts=("g2",)))
    assert "t4|CPUs|12%|<1%|-|" in page(*ONE_DAY)
    site.nodes[2].queues += ("cpu",)
    assert "cpu|memory|26%|31%|-|" in page(*ONE_DAY)
    assert "What to buy" not in page(*ONE_DAY, "--user", "ada")
    site.kept = NOW - DECEMBER - DAY // 2
    assert "How full the nodes were is unknown" in (text := page(*ONE_DAY))
    assert "cpu|-|-|-|-|2 h|" in text
