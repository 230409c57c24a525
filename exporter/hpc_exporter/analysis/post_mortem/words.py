"""What the schedulers' signals and codes mean."""

from typing import Literal, NamedTuple

Fault = Literal["job", "cluster", "nobody", "unknown"]


class Meaning(NamedTuple):
    words: str
    remedy: str = ""
    fault: Fault = "job"


DEBUG = "Read its error output, and try the command that failed in an interactive job."
SUBMIT_AGAIN = "Submit it again, and tell the administrators if this recurs."
_CRASH = "Run the program in a debugger, with the same input."
_OUTSIDE = "Look in its error output for who sent it."

# By their numbers on Linux, whatever system asks.
SIGNALS = {
    1: Meaning("SIGHUP, its terminal or connection closed", _OUTSIDE, "unknown"),
    2: Meaning("SIGINT, an interrupt such as Ctrl-C", _OUTSIDE, "unknown"),
    3: Meaning("SIGQUIT, a request to quit", _OUTSIDE, "unknown"),
    4: Meaning(
        "SIGILL, an instruction that the CPU does not have",
        "Build the program for the oldest CPU that it may run on, or ask for newer nodes.",
    ),
    6: Meaning("SIGABRT, the program gave up, as on a failed assertion", DEBUG),
    7: Meaning(
        "SIGBUS, a bad access to memory or to a mapped file",
        "Check that no file of it was replaced as it ran, and that no disk was full.",
        "unknown",
    ),
    8: Meaning("SIGFPE, an arithmetic error such as a division by zero", _CRASH),
    9: Meaning(
        "SIGKILL, which a person can send, and the kernel when memory runs out",
        "If nobody killed it, ask for more memory.",
        "unknown",
    ),
    10: Meaning("SIGUSR1, often the warning of a limit", "Catch it, or do not ask for it."),
    11: Meaning("SIGSEGV, a segmentation fault", _CRASH),
    12: Meaning("SIGUSR2, often the warning of a kill", "Catch it, or do not ask for it."),
    13: Meaning("SIGPIPE, it wrote to a pipe that nobody read", DEBUG),
    15: Meaning("SIGTERM, a request to stop", _OUTSIDE, "unknown"),
    24: Meaning("SIGXCPU, a soft limit on CPU time or memory", "Raise that limit."),
    25: Meaning("SIGXFSZ, a file grew past its size limit", "Write smaller files."),
}
EXIT_CODES = {
    126: Meaning(
        "a command could not be executed", "Check that the command is a program with mode +x."
    ),
    127: Meaning(
        "a command was not found",
        "Check the command's name, and that the script sets its PATH or loads its module.",
    ),
}

_DIRECTORY = Meaning(
    "its working directory could not be entered",
    "Submit it from a directory that the nodes can reach.",
)
_PROLOG = Meaning("the cluster's prolog failed", SUBMIT_AGAIN, "cluster")
_AFTERWARDS = Meaning("it ran, but the cluster's clean-up after it failed", "", "cluster")
_SHEPHERD = Meaning("the shepherd that minded it was lost", SUBMIT_AGAIN, "cluster")
_BY_HOOK = Meaning("one of the site's hooks said so", "Ask the administrators why.", "unknown")
_TOO_BUSY = Meaning("it used more CPUs than it asked for", "Ask for a CPU for each thread.")
_ON_REQUEST = Meaning("a rerun was asked for", "", "nobody")

# PBS's Exit_status is negative, and Grid Engine's `failed` positive.
FAILURE_CODES = {
    -1: Meaning("the node could not set it up", SUBMIT_AGAIN, "cluster"),
    -2: Meaning(
        "the node could not set it up, or its owner has no home directory there",
        "Check that your home directory exists on the nodes, and else tell the administrators.",
        "unknown",
    ),
    -4: Meaning("PBS restarted on the node", SUBMIT_AGAIN, "cluster"),
    -10: Meaning("the node does not know its owner", SUBMIT_AGAIN, "cluster"),
    -11: _ON_REQUEST,
    -30: Meaning("one of its other nodes did not join it", SUBMIT_AGAIN, "cluster"),
    **dict.fromkeys((-16, -17, -18, -19, -22), _BY_HOOK),
    **dict.fromkeys((-24, -25), _TOO_BUSY),
    8: _PROLOG,
    10: Meaning("its parallel environment did not start", SUBMIT_AGAIN, "cluster"),
    **dict.fromkeys(range(12, 16), _AFTERWARDS),
    **dict.fromkeys((18, 19, 21), _SHEPHERD),
    24: Meaning("it was moved, by its checkpoint", "", "nobody"),
    25: Meaning("it exited with 99, or someone ran qmod -r", "", "nobody"),
    27: Meaning("its shell was not found", "Name a shell that the nodes have, with -S."),
    28: _DIRECTORY,
}
OAR_EVENTS = {
    "WORKING_DIRECTORY": _DIRECTORY,
    "PROLOGUE_ERROR": _PROLOG,
    "CPUSET_ERROR": Meaning("a node could not set its CPUs aside", SUBMIT_AGAIN, "cluster"),
    "PING_CHECKER_NODE_SUSPECTED": Meaning("a node did not answer", SUBMIT_AGAIN, "cluster"),
}
