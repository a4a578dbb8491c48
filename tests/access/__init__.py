"""Each limit in docs/limits.md is passed, under a cap on memory and on time."""
