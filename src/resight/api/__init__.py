"""One function for each command: it validates, calls the library and returns a result."""
