"""What a worker and its keeper write down for the trainer, which can read it after both have died."""

# A worker's notes are a file that starts with these int64s. Its stack follows, if it crashes or hangs.
PID, ENV, BEGAN, MEMORY, PEAK, STATUS, ENDED = range(7)
NOTES_SIZE = 64
NO_ENV = -1
