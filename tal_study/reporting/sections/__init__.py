"""The sections of the report. Each turns a Context into tables, plots and paragraphs."""
