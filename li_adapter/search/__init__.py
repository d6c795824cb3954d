"""Finds candidates in Qdrant, reranks them by MaxSim, and checks them against the documents."""
