"""A reader for each format. Each gives the importer a `Source`."""
