"""The Python API, and the operations that the command line and the servers share."""
