"""One pass a file. `pipeline` puts them in order."""
