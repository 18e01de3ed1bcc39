"""Feature tables: named arrays that stay on the server, so that a call need only name rows."""
