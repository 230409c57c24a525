"""Every report, with its line in the help. Each is a module here that has a `REPORT`."""

REPORTS = {
    "users": "what each user holds and has reserved, per queue",
    "leaderboard": "jobs per user and state since the top of the hour",
    "nodes": "nodes in trouble, since when and why, and what is free on the others",
    "why": "why a job waits, when it may start, and what its owner can change",
    "watch": "live CPU, memory and time bars for one job",
    "waste": "jobs that hold what they do not use; can mail their owners",
    "efficiency": "what finished jobs used, and what to ask for next time",
    "usage": "who used the cluster last month and what it cost; can write a page",
    "cost": "Azure cost per job, SKU and partition at list prices, as CSV files",
}
