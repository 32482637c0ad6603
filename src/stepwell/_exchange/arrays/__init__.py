"""The arrays that a file holds, read some rows at a time, with no thought of what they mean."""
