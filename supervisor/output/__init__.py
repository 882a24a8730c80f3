"""Pure: reading what test runners, compilers and linters print."""
