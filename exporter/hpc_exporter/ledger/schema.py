"""The ledger's tables.

A new table needs only an entry here: a file that lacks it gains it. A new column goes last. To
change what a release has stored needs a new FORMAT_VERSION and a step in migration.py.
"""

FORMAT_VERSION = 3
APPLICATION_ID = 0x48504345  # "HPCE"

LONG_RUN_SECONDS = 86400
IS_LONG = f"ended - started > {LONG_RUN_SECONDS}"

# A file of each format that lacks one of these is damaged.
NEEDED_TABLES = {
    1: {"runs", "cursors", "totals"},
    2: {"runs", "progress", "consumers", "totals"},
    3: {"runs", "progress", "consumers", "totals", "nodes", "run_nodes"},
}

# Each table, with its indexes.
TABLES = {
    # Every finished run, once. The columns only find it; see run_row.py and record.py.
    "runs": (
        """CREATE TABLE runs (
            seq INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT, run INTEGER, whole INTEGER,
            started INTEGER, ended INTEGER, user TEXT, account TEXT, queue TEXT, state TEXT,
            record BLOB)""",
        "CREATE INDEX runs_by_key ON runs (run)",
        "CREATE INDEX runs_by_whole ON runs (whole) WHERE whole IS NOT NULL",
        "CREATE INDEX runs_by_end ON runs (cluster, ended)",
        "CREATE INDEX runs_by_user ON runs (user, ended)",
        "CREATE INDEX runs_by_state ON runs (state, ended) WHERE state IS NOT NULL",
        f"CREATE INDEX long_runs ON runs (cluster, ended, started) WHERE {IS_LONG}",
        f"CREATE INDEX long_runs_by_user ON runs (user, ended, started) WHERE {IS_LONG}",
    ),
    # The nodes that runs ran on, and which runs those were.
    "nodes": (
        """CREATE TABLE nodes (
            id INTEGER, cluster TEXT, name TEXT, PRIMARY KEY (cluster, name)) WITHOUT ROWID""",
    ),
    "run_nodes": (
        """CREATE TABLE run_nodes (
            node INTEGER, ended INTEGER, seq INTEGER,
            PRIMARY KEY (node, ended, seq)) WITHOUT ROWID""",
    ),
    # What sums need of the runs that ended in an hour; NULL if that is outdated. See digests.py.
    "digests": (
        "CREATE TABLE digests (cluster TEXT, hour INTEGER, runs BLOB, PRIMARY KEY (cluster, hour))",
        "CREATE INDEX outdated_digests ON digests (cluster, hour) WHERE runs IS NULL",
    ),
    # When the runs ended that were lost to damage; see losses.py for this table and the next.
    "losses": (
        """CREATE TABLE losses (
            cluster TEXT, since INTEGER, until INTEGER, taken INTEGER,
            PRIMARY KEY (cluster, since, until)) WITHOUT ROWID""",
    ),
    "patrols": ("CREATE TABLE patrols (cluster TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID",),
    # How many runs up to `last_seq` are left from format 2, and how much room they have gained.
    "growth": ("CREATE TABLE growth (last_seq INTEGER, runs INTEGER, bytes INTEGER)",),
    # Which parts of each cluster's history are in `runs`, as JSON; see progress.py.
    "progress": ("CREATE TABLE progress (cluster TEXT PRIMARY KEY, marks BLOB) WITHOUT ROWID",),
    # The clock's readings, and other small records of bookkeeping, as JSON; see marks.py.
    "marks": ("CREATE TABLE marks (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID",),
    # How far the counters and the cost have got in `runs`; see consumers.py.
    "consumers": (
        """CREATE TABLE consumers (
            cluster TEXT, name TEXT, seq INTEGER, since INTEGER, whole_at INTEGER, seen INTEGER,
            PRIMARY KEY (cluster, name)) WITHOUT ROWID""",
    ),
    # Runs that were counted under format 1, which stored no records, and so are read again.
    "counted_before": (
        """CREATE TABLE counted_before (
            cluster TEXT, consumer TEXT, run INTEGER, ended INTEGER,
            PRIMARY KEY (cluster, consumer, run)) WITHOUT ROWID""",
    ),
    # Counters; `labels` is a JSON list of values, and `per_hour` what `totals.accrue` adds.
    "totals": (
        """CREATE TABLE totals (
            cluster TEXT, name TEXT, labels TEXT, value REAL, updated INTEGER,
            per_hour REAL DEFAULT 0, PRIMARY KEY (cluster, name, labels)) WITHOUT ROWID""",
    ),
    # Stretches in which the daemon saw the nodes, with CPU and GPU seconds; see capacity.py.
    "capacity": (
        """CREATE TABLE capacity (
            cluster TEXT, since INTEGER, until INTEGER,
            cpus INTEGER DEFAULT 0, gpus INTEGER DEFAULT 0,
            unavailable_cpus INTEGER DEFAULT 0, unavailable_gpus INTEGER DEFAULT 0,
            PRIMARY KEY (cluster, since)) WITHOUT ROWID""",
    ),
    # When nodes were out of service, as logged, as seen and as counted; see outages.py.
    "outages": (
        """CREATE TABLE outages (
            cluster TEXT, logged INTEGER, since INTEGER, until INTEGER,
            node TEXT, state TEXT, reason TEXT, reason_by TEXT,
            PRIMARY KEY (cluster, logged, node, since)) WITHOUT ROWID""",
        "CREATE INDEX lasting_outages ON outages (cluster, logged) WHERE until IS NULL",
    ),
    # What has been seen of running jobs' GPUs, as JSON; see gpu_tallies.py.
    "gpu_tallies": (
        """CREATE TABLE gpu_tallies (
            cluster TEXT, run TEXT, origin TEXT, updated INTEGER, tally BLOB,
            PRIMARY KEY (cluster, run, origin)) WITHOUT ROWID""",
    ),
    # Findings that their owners have been told of, or are being told of now.
    "notices": (
        """CREATE TABLE notices (
            cluster TEXT, run TEXT, rule TEXT, delivered INTEGER, updated INTEGER, sent INTEGER,
            PRIMARY KEY (cluster, run, rule)) WITHOUT ROWID""",
    ),
    # Azure's list prices, each with the first and last time that it was seen.
    "list_prices": (
        """CREATE TABLE list_prices (
            cluster TEXT, currency TEXT, vm TEXT, since INTEGER, seen INTEGER,
            per_hour REAL, meter TEXT, meter_id TEXT, category TEXT,
            PRIMARY KEY (cluster, currency, vm, since)) WITHOUT ROWID""",
    ),
    # The rates that the cost counters have used; each step starts where the one before it ends.
    "charged_rates": (
        """CREATE TABLE charged_rates (
            cluster TEXT, currency TEXT, vm TEXT, step INTEGER, until INTEGER, backdated INTEGER,
            per_hour REAL, meter TEXT, meter_id TEXT, category TEXT,
            PRIMARY KEY (cluster, currency, vm, step)) WITHOUT ROWID""",
    ),
    # What running jobs have been charged so far; see charges.py for this table and the next.
    "charges": (
        """CREATE TABLE charges (
            cluster TEXT, job TEXT, started INTEGER, until INTEGER, amount REAL, seconds INTEGER,
            currency TEXT, settled INTEGER, updated INTEGER, per_hour REAL,
            PRIMARY KEY (cluster, job, started)) WITHOUT ROWID""",
    ),
    # Until when the tabs that have a `per_hour` are charged, and who knows which they are.
    "meters": (
        """CREATE TABLE meters (
            cluster TEXT PRIMARY KEY, reading INTEGER, keeper TEXT) WITHOUT ROWID""",
    ),
    # The VM sizes that each node has had, as JSON; see fleet.py for this table and the next three.
    "node_sizes": (
        """CREATE TABLE node_sizes (
            cluster TEXT, node TEXT, sizes BLOB, PRIMARY KEY (cluster, node)) WITHOUT ROWID""",
    ),
    # When a node's jobs held more CPUs than it has.
    "overloads": (
        """CREATE TABLE overloads (
            cluster TEXT, stop INTEGER, node TEXT, start INTEGER, load REAL,
            PRIMARY KEY (cluster, stop, node)) WITHOUT ROWID""",
    ),
    # The values of `share` that the cost counters have used.
    "share_rules": (
        """CREATE TABLE share_rules (
            cluster TEXT, until INTEGER, rule TEXT, PRIMARY KEY (cluster, until)) WITHOUT ROWID""",
    ),
    # Until when the cost of idle VMs has been counted.
    "idle_marks": (
        "CREATE TABLE idle_marks (cluster TEXT PRIMARY KEY, counted INTEGER) WITHOUT ROWID",
    ),
    # Finished runs until their VM has a price; `run` is a JSON list.
    "waiting_runs": (
        "CREATE TABLE waiting_runs (cluster TEXT, vm TEXT, ended INTEGER, run BLOB)",
        "CREATE INDEX waiting_runs_by_vm ON waiting_runs (cluster, vm, ended)",
    ),
}
