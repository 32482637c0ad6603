collect_ignore = ["jobs"]
