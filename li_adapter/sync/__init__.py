"""Keeps an attached index's tokens in step with the application's collection."""
