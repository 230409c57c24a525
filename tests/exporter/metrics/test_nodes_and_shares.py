from hpc_collectors.records import Capacity, Job, Listing, Node, Share
from hpc_exporter.analysis.users import use_by_user
from hpc_exporter.collection.board import Board
from hpc_exporter.config.schema import ClusterConfig, Config
from tests.support.scrape import Scrape

SHARES = [
    Share(user="ada", account="bio", factor=0.75, queue="gpu"),
    Share(user="ada", account="bio", factor=0.25),
]


def scrape(collector, records, **config):
    board = Board(Config(**config), ClusterConfig("c", "slurm"))
    board.put(collector, Listing(records))
    return Scrape.of(board.snapshot())


def test_powered_down_cpus_can_be_taken_out_of_the_total():
    nodes = [
        Node(name="n1", state="mixed", queues=("cpu", "all"), cpus=Capacity(14, 18, 0)),
        Node(name="c1", state="powered_down", queues=("cloud", "all"), cpus=Capacity(0, 94, 2)),
    ]
    metrics = scrape("nodes", nodes)
    assert metrics.total("hpc_nodes_cpus") == 128
    assert metrics.total("hpc_nodes_powered_down_cpus") == 96
    assert metrics.by("hpc_queue_powered_down_cpus", "queue") == {"cpu": 0, "cloud": 96, "all": 96}


def test_drop_labels_hides_why_a_node_is_out():
    nodes = [Node(name="n1", state="drained", reason="ada's job broke it")]
    assert scrape("nodes", nodes).by("hpc_node_unavailable", "reason") == {"ada's job broke it": 1}
    private = scrape("nodes", nodes, drop_labels=frozenset(["account"]))
    assert private.by("hpc_node_unavailable", "node") == {"n1": 1}
    assert private.total("hpc_node_unavailable", reason="ada's job broke it") is None


def test_a_user_gets_the_best_fair_share_of_their_associations():
    metrics = scrape("fairshare", SHARES)
    assert metrics.by("hpc_user_fairshare_ratio", "user") == {"ada": 0.75}
    assert metrics.by("hpc_association_fairshare_ratio", "queue") == {"gpu": 0.75, "": 0.25}


def test_users_shows_the_best_fair_share_and_the_schedulers_own_count():
    owner = {"user": "ada", "account": "bio", "queue": "cpu", "state": "running", "cpus": 4}
    jobs = [Job(id="1", raw_id="1", resources=6, **owner), Job(id="2", raw_id="2", **owner)]
    use = use_by_user(jobs, SHARES)["ada"].queues["cpu"]
    assert (use.fairshare, use.resources) == (0.75, 10)
