"""From dotted settings to one identified trial, trained into a study folder."""
