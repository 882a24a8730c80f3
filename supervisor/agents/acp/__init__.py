"""Any agent that speaks the Agent Client Protocol. It is launched, recorded and judged as a preset is."""
