"""Statistics, tables, figures and the page, all from stored results."""
