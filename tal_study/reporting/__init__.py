"""Statistics, tables, figures and the report page, from stored results alone."""
