"""The command line: parse arguments, call one API function and print its result."""
