"""Bounds on what the exporter takes and gives; docs/limits.md states them for users."""

MAX_CONFIG_BYTES = 256 << 10
MAX_CONFIG_DEPTH = 16
MAX_CONFIG_VALUES = 50_000
MAX_LABEL_LENGTH = 256
MAX_SERIES_PER_FAMILY = 1_000_000  # for one cluster
MAX_CONNECTIONS = 64
REQUEST_SECONDS = 10  # to send a request, and again for each stall while reading the reply

# Questions to the daemon. Each count includes those that wait.
MAX_QUESTIONS, MAX_QUESTIONS_OF_ONE_ASKER = 32, 8
MAX_HEAVY, MAX_HEAVY_OF_ONE_ASKER = 4, 2
LIGHT_CPU_SECONDS = 2.0  # past this, a question is a heavy report
TURN_WAIT_SECONDS, HEAVY_WAIT_SECONDS = 15, 30
HEAVY_SECONDS = 900
HEAVY_BYTES = 256 << 20  # by which the daemon may grow meanwhile
MAX_NAMES = 100_000  # in one parameter; a short list of nodes can stand for millions
MAX_ANSWER_BYTES = 16 << 20  # but for one that is streamed
WHY_CALLS_A_MINUTE = 60  # for one cluster
WHY_WAIT_SECONDS = 2.0
WHY_CALL_SECONDS = 10
