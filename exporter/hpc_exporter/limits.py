"""Bounds on what the exporter takes and gives; docs/limits.md states them for users."""

MAX_CONFIG_BYTES = 256 << 10
MAX_CONFIG_DEPTH = 16
MAX_CONFIG_VALUES = 50_000
MAX_LABEL_LENGTH = 256
MAX_SERIES_PER_FAMILY = 1_000_000  # for one cluster
MAX_CONNECTIONS = 64
REQUEST_SECONDS = 10  # to send a request, and again for each stall while reading the reply
