"""Coding agents whose steps we can follow: the presets, and any that speaks the Agent Client Protocol."""
