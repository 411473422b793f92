"""The HTTP API and the web page. Each route parses a request, calls one function and renders its result."""
