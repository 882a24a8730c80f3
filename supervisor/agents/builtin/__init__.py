"""The built-in agent: a model, its tools and its view. The step loop is in `loop.py`."""
