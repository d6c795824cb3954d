"""What li-adapter keeps in Qdrant. docs/format.md describes it."""
