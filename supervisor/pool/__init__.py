"""A daemon as a host of a pool. Temporal decides where and when a run is worked, and the engine works it."""
