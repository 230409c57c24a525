"""Every report, with its line in the help. Each is a module here that has a `REPORT`."""

REPORTS = {
    "users": "what each user holds and has reserved, per queue",
    "leaderboard": "jobs per user and state since the top of the hour",
    "nodes": "nodes in trouble, since when and why, and what is free on the others",
    "reliability": "nodes that kill jobs; outages, and what they cost",
    "why": "why a job waits or how it ended, and what its owner can do",
    "watch": "live CPU, memory and time bars for one job",
    "waste": "jobs that hold what they do not use; can mail their owners",
    "efficiency": "what finished jobs used, and what to ask for next time",
    "usage": "who used the cluster last month and what it cost; can write a page",
    "runs": "a row for each finished run, to look through, export or share",
    "balance": "what is left of each budget and allocation, and when it runs out",
    "cost": "Azure cost per job, SKU and partition at list prices, as CSV files",
}
# By the daemon. `watch` polls the scheduler, and `cost` writes files.
SERVED = tuple(name for name in REPORTS if name not in ("watch", "cost"))
