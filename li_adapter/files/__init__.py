"""Reads files and folders as documents. See docs/files.md."""

from li_adapter.files.documents import Document, Skipped
from li_adapter.files.lines import read_lines
from li_adapter.files.pages import Page, read_page
from li_adapter.files.reader import Reader, find_files
from li_adapter.files.records import read_jsonl
from li_adapter.files.tables import read_table

__all__ = ["Document", "Page", "Reader", "Skipped", "find_files", "read_jsonl", "read_lines", "read_page", "read_table"]
