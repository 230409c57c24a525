"""The formatters under the name by which a site's own waste rules import them."""

from hpc_exporter.render.text import *  # noqa: F403
