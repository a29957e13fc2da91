"""The released path of `stlkit.book.ledger`."""

from stlkit.book.ledger import as_markdown, ledger

__all__ = ["as_markdown", "ledger"]
