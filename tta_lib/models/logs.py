"""Keeping the model libraries quiet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_library_logs() -> Iterator[None]:
    """Libraries log advice that is meant for us, and failures that they then raise as well."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(previous)
