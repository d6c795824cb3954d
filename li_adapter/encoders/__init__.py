"""Models that turn queries, texts and pages into rows of vectors. `loading.load_encoder` opens one."""
