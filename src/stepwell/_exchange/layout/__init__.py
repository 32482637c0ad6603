"""Works out what a file's arrays mean: which rows are steps, and where episodes end. All formats share it."""
