"""The command line. Only `main` and `arguments` load before a command runs, so help is instant."""
