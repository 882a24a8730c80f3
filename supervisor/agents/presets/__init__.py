"""The coding agents that people already use: one module for each program, and one driver for them all."""
