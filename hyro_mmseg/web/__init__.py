"""A page in the browser. It needs the ``web`` extra, so nothing is imported here."""
