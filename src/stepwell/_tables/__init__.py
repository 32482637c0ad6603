"""The one way from the layers above to the engine: handles of stores and tables, and what is done through them."""
