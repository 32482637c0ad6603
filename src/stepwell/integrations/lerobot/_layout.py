"""A training copy is LeRobot's folder `meta`, beside a store that takes the place of `data` and `videos`."""

STORAGE_FORMAT = "stepwell"
STORE = "store"
# Its fields are the features under their own keys, and a step's id is its `index`.
TABLE = "steps"
