"""The one way from the layers above to the engine: handles of stores and tables, and what is done through them.

The handles' underscored attributes lead into the engine, and only this package's modules may use them.
"""
