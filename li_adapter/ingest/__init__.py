"""Turns documents into points."""
