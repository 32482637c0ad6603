"""Where bytes live: files, the catalog, allocation, budgets and recovery. docs/format.md describes the files."""
