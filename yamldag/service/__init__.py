"""The Python API. It only wires the packages below it together."""
