"""The agents that work an iteration: any command, the presets and the built-in one."""
